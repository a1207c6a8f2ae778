package testenv_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/testenv"
)

func TestAPipelineFileRunsWithItsProgramsInItsFolder(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "shout.yaml")
	const text = `flows: {shout: {tasks: {list: {server: s, run: [ls]}, upper: {server: s, handler: upper, after: [list]}}}}`
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	p := testenv.StartFile(t, file, weir.Handlers{
		"upper": weir.Func(func(_ context.Context, s string) (string, error) { return strings.ToUpper(strings.TrimSpace(s)), nil }),
	})
	if got := p.Complete("shout", nil).String(); got != "SHOUT.YAML" {
		t.Errorf("got %q", got)
	}
}
