// Figures regenerates Figures 1, 2 and 4 of the control paper as SVG, and prints their values.
// Run it from the root of the repository:
//
//	go run ./docs/figures
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
)

func main() {
	l := lab{examples: filepath.Join("examples", "paper")}
	flag.IntVar(&l.jobs, "jobs", 200_000, "jobs in each simulation")
	flag.Uint64Var(&l.seed, "seed", 1, "the seed of the jobs")
	out := flag.String("o", filepath.Join("docs", "figures"), "the folder to write to")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := l.drawAll(ctx, *out)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "figures:", err)
		os.Exit(1)
	}
}

func (l lab) drawAll(ctx context.Context, folder string) error {
	for _, measure := range []func(context.Context) (*figure, error){l.accuracy, l.oneServer, l.twoServers} {
		f, err := measure(ctx)
		if err != nil {
			return err
		}
		fmt.Println(f.table())
		if err := f.save(folder); err != nil {
			return err
		}
	}
	return nil
}
