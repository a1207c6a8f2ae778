package job_test

import (
	"errors"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/pkg/job"
)

// cached is a lookup with a quick branch and a slow one, and a fan-out after the answer.
func cached() job.Shape {
	return job.Shape{Result: "reply", Tasks: []job.Task{
		{Name: "lookup", Server: "api", Time: job.Exactly(1), Outcomes: []job.Outcome{{Label: "hit", Weight: 4}, {Label: "never"}, {Label: "miss", Weight: 1}}},
		{Name: "query", Server: "db", Time: job.Exactly(10), After: []string{"lookup"}, When: []job.Condition{{Task: "lookup", Label: "miss"}}},
		{Name: "reply", Server: "api", Time: job.Exactly(100), Delay: 1000, AfterAny: [][]string{{"lookup"}, {"query"}}},
		{Name: "notify", Server: "api", Time: job.Dist{Kind: job.Exponential, Mean: time.Second}, Each: &job.Each{Of: "reply", Max: 9, Count: &job.Range{Min: 2, Max: 5}}},
	}}
}

func TestTheSlowBranchOfAnORCountsWhatFollowsIt(t *testing.T) {
	g := mustGraph(t, cached())
	want := []job.Path{{Next: 1, Length: 1110}, {Next: 2, Length: 1100}, {Next: -1}, {Next: -1}}
	if got := g.Paths(means(g)); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestWhenAndEachAreDependencies(t *testing.T) {
	shape := cached()
	shape.Repeat = &job.Repeat{While: job.Condition{Task: "lookup", Label: "miss"}, Max: 2}
	g := mustGraph(t, shape)
	if got, want := g.Dependants(0), []job.Edge{{Task: 1, Set: 1, When: "miss"}, {Task: 2, Set: 2}}; !slices.Equal(got, want) {
		t.Errorf("edges out of lookup are %v, want %v", got, want)
	}
	notify, found := g.Find("notify")
	if !found || g.EachOf(notify) != 2 || g.EachOf(2) != -1 || g.Layer(notify) != 3 || g.FanOut(2) != shape.Tasks[3].Each || g.FanOut(0) != nil {
		t.Error("notify does not fan out over reply, and it alone")
	}
	if g.While() != 0 || !reflect.DeepEqual(g.Shape(), shape) {
		t.Error("the graph does not keep its shape")
	}
}

func TestEdgeMet(t *testing.T) {
	labels := []string{"", "hit", "miss", job.Failed}
	for when, want := range map[string][]string{"": {"", "hit", "miss"}, "hit": {"hit"}, job.Failed: {job.Failed}} {
		for _, label := range labels {
			if got := (job.Edge{When: when}).Met(label); got != slices.Contains(want, label) {
				t.Errorf("an edge that needs %q, given %q: %v", when, label, got)
			}
		}
	}
}

func TestNewGraphSaysWhatIsWrong(t *testing.T) {
	for want, spoil := range map[string]func(*job.Shape){
		`tasks: a job needs at least one task`:                  func(s *job.Shape) { s.Tasks = nil },
		`tasks: the job has 20001 tasks`:                        func(s *job.Shape) { s.Tasks = make([]job.Task, job.MaxTasks+1) },
		`name: is missing`:                                      func(s *job.Shape) { s.Tasks[0].Name = "" },
		`task "lookup": the name is used twice`:                 func(s *job.Shape) { s.Tasks[1].Name = "lookup" },
		`task "query": server: is 1025 bytes long`:              func(s *job.Shape) { s.Tasks[1].Server = strings.Repeat("s", 1025) },
		`task "query": delay: is -1ns`:                          func(s *job.Shape) { s.Tasks[1].Delay = -1 },
		`task "query": time: is 8760h0m0.000000001s`:            func(s *job.Shape) { s.Tasks[1].Time.Mean = job.MaxDuration + 1 },
		`task "query": retries: is 1001`:                        func(s *job.Shape) { s.Tasks[1].Retries = 1001 },
		`task "query": after: there is no task "x"`:             func(s *job.Shape) { s.Tasks[1].After[0] = "x" },
		`task "reply": after_any: there is no task "x"`:         func(s *job.Shape) { s.Tasks[2].AfterAny[1][0] = "x" },
		`task "query": when: task "lookup" has no label "x"`:    func(s *job.Shape) { s.Tasks[1].When[0].Label = "x" },
		`task "query": when: task "lookup" is named twice`:      func(s *job.Shape) { s.Tasks[1].When = slices.Repeat(s.Tasks[1].When, 2) },
		`task "query": when: task "notify" has many instances`:  func(s *job.Shape) { s.Tasks[1].When[0].Task = "notify" },
		`task "notify": each: there is no task "x"`:             func(s *job.Shape) { s.Tasks[3].Each.Of = "x" },
		`task "notify": each: max is 0`:                         func(s *job.Shape) { s.Tasks[3].Each.Max = 0 },
		`task "notify": each: count is 6 to 5`:                  func(s *job.Shape) { s.Tasks[3].Each.Count.Min = 6 },
		`task "lookup": outcomes: the label "hit" is given`:     func(s *job.Shape) { s.Tasks[0].Outcomes[1].Label = "hit" },
		`task "lookup": outcomes: the weight of "never" is NaN`: func(s *job.Shape) { s.Tasks[0].Outcomes[1].Weight = math.NaN() },
		`task "lookup": outcomes: at least one weight`:          func(s *job.Shape) { s.Tasks[0].Outcomes = s.Tasks[0].Outcomes[1:2] },
		`result: there is no task "x"`:                          func(s *job.Shape) { s.Result = "x" },
		`repeat: max is 0`:                                      func(s *job.Shape) { s.Repeat = &job.Repeat{} },
		`task "lookup": the job is not doable: these tasks wait on a cycle, and get no layer: "lookup", "query", "reply", "notify"`: func(s *job.Shape) {
			s.Tasks[0].After = []string{"reply"}
		},
	} {
		shape := cached()
		spoil(&shape)
		_, err := job.NewGraph(shape)
		if _, ok := errors.AsType[*job.Error](err); !ok || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v\nwant %s", err, want)
		}
	}
}

func chain(n int, each time.Duration) job.Shape {
	tasks := make([]job.Task, n)
	for i := range tasks {
		tasks[i] = job.Task{Name: strconv.Itoa(i), Server: "s", Time: job.Exactly(each)}
		if i > 0 {
			tasks[i].After = []string{tasks[i-1].Name}
		}
	}
	return job.Shape{Tasks: tasks}
}

func TestTheLongestJobDoesNotOverflow(t *testing.T) {
	g := mustGraph(t, chain(job.MaxTasks, job.MaxDuration))
	remaining, path := g.Paths(means(g))[0].Length, g.CriticalPath(means(g))
	if g.Layers() != job.MaxTasks || remaining != math.MaxInt64 || path != math.MaxInt64 {
		t.Errorf("%d layers, remaining %v, critical path %v", g.Layers(), remaining, path)
	}
}

func TestTheLimitOnDependenciesIsExact(t *testing.T) {
	// The first task's empty set counts as one.
	shape := chain(3, 1)
	shape.Tasks[2].After = slices.Repeat([]string{"0"}, job.MaxDependencies-2)
	mustGraph(t, shape)
	shape.Tasks[1].After = []string{"0", "0"}
	if _, err := job.NewGraph(shape); err == nil || !strings.Contains(err.Error(), "more than 2000000 dependencies") {
		t.Errorf("got %v", err)
	}
}

func BenchmarkNewGraph(b *testing.B) {
	for _, n := range []int{4, job.MaxTasks} {
		b.Run(strconv.Itoa(n), func(b *testing.B) {
			shape := chain(n, time.Millisecond)
			for b.Loop() {
				mustGraph(b, shape)
			}
		})
	}
}
