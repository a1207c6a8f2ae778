//go:build node

// This test needs Node.js, and npm with a registry: go test -tags node ./examples/sentences
package sentences_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/testenv"
)

type review struct {
	Text     string `json:"text"`
	Language string `json:"language,omitempty"`
}

// install copies the worker to a new folder, installs what it needs, and checks its types.
func install(t *testing.T) (dir string) {
	dir = t.TempDir()
	for _, name := range []string{"package.json", "worker.mjs"} {
		text, err := os.ReadFile(name)
		if err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), text, 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	for _, args := range [][]string{{"install", "--include=dev", "--no-audit", "--no-fund"}, {"run", "check"}} {
		npm := exec.CommandContext(t.Context(), "npm", args...)
		npm.Dir = dir
		if out, err := npm.CombinedOutput(); err != nil {
			t.Fatalf("%v: %v\n%s", npm.Args, err, out)
		}
	}
	return dir
}

func TestWorker(t *testing.T) {
	dir := install(t)
	p := testenv.StartFile(t, "sentences.yaml", nil)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()

	// A job that comes before any worker waits for one.
	early, err := p.Submit(ctx, weir.Job{Flow: "review", Data: review{Text: "It rained. Did the river rise by 1.5 metres? Yes!"}})
	if err != nil {
		t.Fatal(err)
	}
	worker := exec.CommandContext(ctx, "node", filepath.Join(dir, "worker.mjs"))
	worker.Env, worker.Stderr = append(os.Environ(), "NATS_URL="+p.URL(), "NATS_TOKEN="), t.Output()
	if err := worker.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() {
		if err := errors.Join(worker.Process.Signal(syscall.SIGTERM), worker.Wait()); err != nil {
			t.Errorf("the worker did not end cleanly: %v", err)
		}
	}()
	result, err := p.Wait(ctx, early.ID)
	if want := `{"sentences":3,"words":10,"longest":"Did the river rise by 1.5 metres?"}`; err != nil || result.Output.String() != want {
		t.Fatalf("got %s (%v), want %s", result.Output, err, want)
	}

	for data, want := range map[review]string{
		{"雨。川の水が多い。", "ja"}: `{"sentences":2,"words":6,"longest":"川の水が多い。"}`,
		{"", "en"}:          `{"sentences":0,"words":0,"longest":""}`,
	} {
		if got := p.Complete("review", data).String(); got != want {
			t.Errorf("%v: got %s, want %s", data, got, want)
		}
	}

	result, err = p.Run(ctx, weir.Job{Flow: "review", Data: review{"Hello.", "not a tag"}})
	if !errors.Is(err, weir.ErrFailed) || !strings.Contains(err.Error(), "is no language tag") {
		t.Fatalf("the error is %v, want the worker's own", err)
	}
	if info, err := p.Get(ctx, result.ID); err != nil || len(info.Tasks[0].Attempts) != 1 {
		t.Errorf("a final error was retried, or the job is gone (%v)", err)
	}
}
