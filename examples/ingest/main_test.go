package main

import (
	"context"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/testenv"
)

func TestRun(t *testing.T) {
	if testing.Short() {
		t.Skip("takes four seconds, at 50 calls a second")
	}
	t.Setenv("EMBED_URL", "")
	var out strings.Builder
	if err := run(t.Context(), &out); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"answered 200 calls", "refused 0.", `"heron": upload-1, page 3`} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("the output lacks %q:\n%s", want, &out)
		}
	}
}

func TestUploadsOvertake(t *testing.T) {
	api := newEmbedder()
	server := httptest.NewServer(api)
	t.Cleanup(server.Close)
	t.Setenv("EMBED_URL", server.URL)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var ix index
	started := time.Now()
	p := testenv.StartText(t, pipelineFile, ix.handlers())

	// Served in order of arrival, either of these would keep the API busy for 40 s.
	ahead := [][]weir.Job{sampleJobs("backfill", "ferry", 500), sampleJobs("upload", "mill", 500)}
	for _, jobs := range ahead {
		if _, err := p.SubmitAll(ctx, jobs); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := p.RunAll(ctx, sampleJobs("upload", "forge", 3)); err != nil {
		t.Fatal(err)
	}

	calls := api.answered.Load() + api.refused.Load()
	if elapsed := time.Since(started); float64(calls) > 5+callsPerSecond*elapsed.Seconds() {
		t.Errorf("the API had %d calls in %v", calls, elapsed)
	}
	for _, jobs := range ahead {
		if last, err := p.Get(ctx, jobs[len(jobs)-1].ID); err != nil || last.State != weir.Pending {
			t.Errorf("the uploads waited for all of the %s of %s (%v)", jobs[0].Flow, jobs[0].Key, err)
		}
	}
	for query, want := range map[string]string{"salmon": "upload-1, page 1", "barge": "upload-3, page 4", "otter": "nothing"} {
		if got := ix.search("forge", embedding(query)); got != want {
			t.Errorf("%s: found %s, want %s", query, got, want)
		}
	}
}
