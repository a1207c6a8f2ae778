// Ingest indexes customers' documents through a rate-limited embedding API. Uploads go ahead of a
// backfill, and a customer who uploads many at once holds up no other.
package main

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir"
)

//go:embed ingest.yaml
var pipelineFile string

func main() {
	log.SetFlags(0)
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	api := newEmbedder()
	server := httptest.NewServer(api)
	defer server.Close()
	if err := os.Setenv("EMBED_URL", server.URL); err != nil {
		return err
	}
	pipeline, err := weir.Parse(pipelineFile)
	if err != nil {
		return err
	}
	var ix index
	service, err := weir.Start(ctx, pipeline, weir.Config{Handlers: ix.handlers()})
	if err != nil {
		return err
	}
	defer service.Close()

	// The backfill comes first, and then the customer with the most uploads.
	type batch struct {
		flow, customer string
		documents      int
	}
	batches := []batch{
		{"backfill", "mill", 20}, {"backfill", "forge", 20},
		{"upload", "mill", 8}, {"upload", "forge", 1}, {"upload", "ferry", 1},
	}
	var jobs []weir.Job
	for _, b := range batches {
		jobs = append(jobs, sampleJobs(b.flow, b.customer, b.documents)...)
	}
	started := time.Now()
	results, err := service.RunAll(ctx, jobs)
	if err != nil {
		return err
	}

	for _, b := range batches {
		last := slices.MaxFunc(results[:b.documents], func(a, b weir.Result) int { return cmp.Compare(a.Delay, b.Delay) })
		fmt.Fprintf(out, "%-8s %-5s %2d × %d pages in %.1f s\n", b.flow, b.customer, b.documents, samplePages, last.Delay.Seconds())
		results = results[b.documents:]
	}
	fmt.Fprintf(out, "The API answered %d calls in %.1f s, and refused %d.\n", api.answered.Load(), time.Since(started).Seconds(), api.refused.Load())
	fmt.Fprintf(out, "ferry searches for %q: %s\n", "heron", ix.search("ferry", embedding("heron")))
	return nil
}

const samplePages = 4

// sampleJobs makes a job for each of n documents. The key is the customer, and the id makes it safe
// to submit a document again.
func sampleJobs(flow, customer string, n int) []weir.Job {
	topics := strings.Fields("salmon sluice heron flood willow barge otter")
	jobs := make([]weir.Job, n)
	for i := range jobs {
		pages := make([]string, samplePages)
		for p := range pages {
			pages[p] = "Notes on the " + topics[(i+p)%len(topics)]
		}
		doc := document{Name: fmt.Sprintf("%s-%d", flow, i+1), Text: strings.Join(pages, pageBreak)}
		jobs[i] = weir.Job{Flow: flow, Key: customer, ID: customer + "-" + doc.Name, Data: doc}
	}
	return jobs
}
