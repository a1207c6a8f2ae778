package pipeline

import (
	"errors"
	"flag"
	"fmt"
	"math"
	"os"
	"strings"
	"testing"

	"github.com/weir/weir/pkg/job"
	"github.com/weir/weir/pkg/qos"
)

var update = flag.Bool("update", false, "rewrite the errors in "+refusalsFile)

// refusalsFile holds bad files, set apart by blank lines. Each is followed by its errors.
const refusalsFile = "testdata/refusals.txt"

type refusal struct{ file, errors string }

func refusals(t testing.TB) (all []refusal) {
	t.Helper()
	for text := range strings.SplitSeq(strings.TrimSpace(strings.ReplaceAll(readFile(t, refusalsFile), "\r", "")), "\n\n") {
		file, _, _ := strings.Cut(text, "\np.yaml:")
		all = append(all, refusal{file + "\n", strings.TrimPrefix(text[len(file):], "\n")})
	}
	return all
}

func TestRefusals(t *testing.T) {
	var rewritten []string
	for _, c := range refusals(t) {
		_, err := Parse("p.yaml", []byte(c.file))
		if err == nil || err.Error() != c.errors && !*update {
			t.Errorf("%sgot  %v\nwant %s", c.file, err, c.errors)
		}
		rewritten = append(rewritten, fmt.Sprintln(c.file+fmt.Sprint(err)))
	}
	if *update && !t.Failed() {
		if err := os.WriteFile(refusalsFile, []byte(strings.Join(rewritten, "\n")), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

func refuses(t *testing.T, file, want string) {
	t.Helper()
	if _, err := Parse("p.yaml", []byte(file)); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("%.60q\ngot  %.300v\nwant %s", file, err, want)
	}
}

func TestBytesThatAreNotText(t *testing.T) {
	refuses(t, "", "p.yaml:1:1: the file is empty")
	refuses(t, "\xef\xbb\xbf\r\n", "p.yaml:1:1: the file is empty")
	refuses(t, "servers:\n  é: {}\n  écaf\xe9: {}", "p.yaml:3:7: the byte 0xe9 is not UTF-8")
	refuses(t, "name: \x1b[2J", "p.yaml:1:7: the character U+001B is not allowed")
	refuses(t, "name:\u00a0a\npolicy: lis", "there is a no-break space")
	refuses(t, "servers:\n  \u00a0a: {}", `p.yaml:2:3: "\u00a0a" starts or ends with a space`)
	refuses(t, "name: a\n\x7f", "p.yaml:2:1: the character U+007F is not allowed")
	refuses(t, "name: a # b\u2028policy: fifo", "p.yaml:1:12: the character U+2028 is not allowed")
}

func TestUnknownPoliciesGetAHint(t *testing.T) {
	refuses(t, "policy: fifoo", `p.yaml:1:9: policy: unknown policy "fifoo"`)
	refuses(t, "policy: fifoo", `did you mean "fifo"?`)
	refuses(t, "servers:\n  a: {policy: 'lis:gard=1s'}", `p.yaml:2:15: servers.a.policy: policy lis: unknown option "gard"`)
}

func TestLimitsOnTheFile(t *testing.T) {
	bomb := "x-0: &a0 [lol, lol]\n"
	merges := "x-0: &a0 {a: 1, b: 2}\n"
	for i := 1; i < 80; i++ {
		bomb += fmt.Sprintf("x-%d: &a%[1]d [*a%d, *a%[2]d]\n", i, i-1)
		merges += fmt.Sprintf("x-%d: &a%[1]d {<<: [*a%d, *a%[2]d]}\n", i, i-1)
	}
	longText := "x-a: &a " + strings.Repeat("x", 1<<16) + "\nx-b: [" + strings.Repeat("*a,", 1<<10) + "]"
	for _, file := range []string{bomb, merges, longText} {
		refuses(t, file, "with its aliases written out, the file passes the limit")
	}
	refuses(t, "a: ["+strings.Repeat("a,", maxValues+1)+"]", "p.yaml: the file has more than 4000000 values")
	refuses(t, strings.Repeat("#", maxFileBytes+1), "p.yaml: the file is larger than 16MiB")
	refuses(t, "a: "+strings.Repeat("[", 40)+strings.Repeat("]", 40), "p.yaml:1:36: values nest more than 32 deep")
	refuses(t, strings.Repeat("[", 40)+strings.Repeat("]", 40), "p.yaml:1:34: the file passes the limit")
	refuses(t, strings.Repeat("[", 100_000), "exceeded max depth")
}

func TestLimitsOnThePipeline(t *testing.T) {
	if testing.Short() {
		t.Skip("reads files of 20,000 tasks")
	}
	if got := len(mustParse(t, string(chain(job.MaxTasks))).Flows[0].Tasks); got != job.MaxTasks {
		t.Errorf("read %d tasks", got)
	}
	refuses(t, string(chain(job.MaxTasks+1)), "p.yaml:3:5: flows.f.tasks: the job has 20001 tasks, and the limit is 20000")
	var names strings.Builder
	for i := range 10_001 {
		fmt.Fprintf(&names, "\n  n%d:", i)
	}
	refuses(t, "servers:"+names.String(), "p.yaml:1:1: servers: there are 10001 servers, and the limit is 10000")
	refuses(t, "flows:"+names.String(), "p.yaml:1:1: flows: there are 10001 flows, and the limit is 10000")
	refuses(t, "servers: {"+strings.Repeat("x", 1025)+"}", "the name is 1025 bytes long, and the limit is 1024")
}

func TestManyErrorsAreCutShort(t *testing.T) {
	for _, file := range []string{"servers: {s0: }\n" + string(chain(100)), strings.ReplaceAll(string(chain(100)), "1ms", "1")} {
		_, err := Parse("p.yaml", []byte(file))
		lines := strings.Split(fmt.Sprint(err), "\n")
		equal(t, lines[min(maxFaults, len(lines)):], []string{"p.yaml: there are more errors than these"})
	}
}

func TestAnErrorKeepsItsPlaceAndCause(t *testing.T) {
	_, err := Parse("p.yaml", []byte("flows:\n  f:\n    tasks:\n      a: {server: s, time: 1s, after: [a]}"))
	e, ok := errors.AsType[*Error](err)
	if !ok || !errors.Is(err, job.ErrNotDoable) {
		t.Fatalf("got %#v", err)
	}
	equal(t, *e, Error{File: "p.yaml", Line: 4, Column: 7, Path: []string{"flows", "f", "tasks", "a"}, Err: e.Err})
}

func TestValidateChecksWhatOnlyCodeCanGetWrong(t *testing.T) {
	if err := everything().Validate(); err != nil {
		t.Fatal(err)
	}
	for want, spoil := range map[string]func(*Pipeline){
		`name: is ""`:        func(p *Pipeline) { p.Name = "" },
		"objective: is 2":    func(p *Pipeline) { p.Objective = 2 },
		"bound.rate: is NaN": func(p *Pipeline) { p.Bound.Rate = math.NaN() },
		"bound.burst: is -1ns, but must not be negative":       func(p *Pipeline) { p.Bound.Burst = -1 },
		"servers.web: the name is used twice":                  func(p *Pipeline) { p.Servers[2].Name = "web" },
		`servers."\xff": the name "\xff" has a character`:      func(p *Pipeline) { p.Servers[2].Name = "\xff" },
		"servers.web.limit: is 50/0s":                          func(p *Pipeline) { p.Servers[0].Limit.Per = 0 },
		"servers.db.shares.digest: is +Inf":                    func(p *Pipeline) { p.Servers[1].Shares["digest"] = math.Inf(1) },
		"links.0.bandwidth: is NaN":                            func(p *Pipeline) { p.Links[0].Bandwidth = math.NaN() },
		"flows.flood: the name is used twice":                  func(p *Pipeline) { p.Flows[3].Name = "flood" },
		"flows.flood.allowed_misses: is NaN":                   func(p *Pipeline) { p.Flows[2].AllowedMisses = math.NaN() },
		"flows.flood.cost: the curve is a *qos.Linear":         func(p *Pipeline) { p.Flows[2].Cost = (*qos.Linear)(nil) },
		"flows.flood.arrivals.type: is 3":                      func(p *Pipeline) { p.Flows[2].Arrivals.Process = 3 },
		`flows.flood.tasks.only.server: there is no server ""`: func(p *Pipeline) { p.Flows[2].Tasks[0].Server = "" },
		"flows.flood.tasks.only: the name is used twice":       func(p *Pipeline) { p.Flows[2].Tasks = append(p.Flows[2].Tasks, p.Flows[2].Tasks...) },
		"flows.digest.tasks.split.stdin: is not UTF-8":         func(p *Pipeline) { p.Flows[1].Tasks[0].Stdin = "\xff" },
	} {
		p := everything()
		spoil(p)
		if err := p.Validate(); err == nil || !strings.HasPrefix(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("got  %v\nwant %s", err, want)
		}
	}
}
