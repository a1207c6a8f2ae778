// Thumbnails makes smaller copies of PNG, JPEG and GIF images, on all cores.
//
//	thumbnails FOLDER IMAGE...
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"runtime"
	"strings"

	"github.com/weir/weir"
	"github.com/weir/weir/pkg/job"
)

var pipeline = &weir.Pipeline{
	Servers: []weir.Server{{Name: "disk", Workers: 2}, {Name: "cpu", Workers: runtime.NumCPU()}},
	Flows: []weir.Flow{{Name: "image", Tasks: []weir.Task{
		{Name: "plan", Server: "disk", Handler: "plan"},
		{Name: "shrink", Server: "cpu", Handler: "shrink", Each: &job.Each{Of: "plan", Max: len(sides)}},
		{Name: "save", Server: "disk", Handler: "save", After: []string{"shrink"}, Retries: 2},
	}}},
}

var handlers = weir.Handlers{"plan": weir.Func(plan), "shrink": weir.Func(shrink), "save": weir.Func(save)}

func main() {
	log.SetFlags(0)
	if len(os.Args) < 3 {
		log.Fatal("usage: thumbnails FOLDER IMAGE...")
	}
	if err := run(context.Background(), os.Args[1], os.Args[2:]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, folder string, images []string) error {
	jobs, err := newJobs(folder, images)
	if err != nil {
		return err
	}
	service, err := weir.Start(ctx, pipeline, weir.Config{Handlers: handlers})
	if err != nil {
		return err
	}
	defer service.Close()

	results, err := service.RunAll(ctx, jobs)
	for i, result := range results {
		var files []string
		if result.Err == nil {
			result.Err = result.Output.Decode(&files)
		}
		if result.Err != nil {
			fmt.Printf("%s: %v\n", images[i], result.Err)
		} else {
			fmt.Printf("%s: %s\n", images[i], strings.Join(files, " "))
		}
	}
	return err
}

// newJobs makes a job for each image, unless two would write the same files.
func newJobs(folder string, images []string) ([]weir.Job, error) {
	var jobs []weir.Job
	writer := map[string]string{}
	for _, image := range images {
		o := order{Image: image, Folder: folder}
		if other, taken := writer[o.file(0)]; taken {
			return nil, fmt.Errorf("%s and %s would have thumbnails of the same name", other, image)
		}
		writer[o.file(0)] = image
		jobs = append(jobs, weir.Job{Flow: "image", Data: o})
	}
	return jobs, nil
}
