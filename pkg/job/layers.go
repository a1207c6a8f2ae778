package job

import (
	"container/heap"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Layer is task i's layer: 1 for an initial task, and j for one that first becomes feasible when
// the layers before j are complete.
func (g *Graph) Layer(i int) int { return g.nodes[i].layer }

// Layers is the number of layers.
func (g *Graph) Layers() int { return g.layers }

// LayersWhere gives each task's layer if only the edges that usable accepts can be met.
// A task that can then never become feasible gets 0.
func (g *Graph) LayersWhere(usable func(from int, e Edge) bool) []int {
	layers := make([]int, len(g.nodes))
	missing := make([]int, len(g.sets))
	queue := make([]int, 0, len(g.nodes))
	for id, set := range g.sets {
		missing[id] = len(set.Needs)
		if len(set.Needs) == 0 && layers[set.Task] == 0 {
			layers[set.Task] = 1
			queue = append(queue, set.Task)
		}
	}
	for head := 0; head < len(queue); head++ {
		from := queue[head]
		for _, e := range g.nodes[from].dependants {
			if !usable(from, e) {
				continue
			}
			if missing[e.Set]--; missing[e.Set] == 0 && layers[e.Task] == 0 {
				layers[e.Task] = layers[from] + 1
				queue = append(queue, e.Task)
			}
		}
	}
	return layers
}

func (g *Graph) assignLayers() error {
	const mostNamed = 10
	var stuck []int
	for i, layer := range g.LayersWhere(func(int, Edge) bool { return true }) {
		g.nodes[i].layer, g.layers = layer, max(g.layers, layer)
		if layer == 0 {
			stuck = append(stuck, i)
		}
	}
	if len(stuck) == 0 {
		return nil
	}
	var names []string
	for _, i := range stuck[:min(len(stuck), mostNamed)] {
		names = append(names, strconv.Quote(g.Task(i).Name))
	}
	if len(stuck) > mostNamed {
		names = append(names, fmt.Sprintf("and %d more", len(stuck)-mostNamed))
	}
	return &Error{
		Task: g.Task(stuck[0]).Name,
		Err:  fmt.Errorf("%w: these tasks wait on a cycle, and get no layer: %s", ErrNotDoable, strings.Join(names, ", ")),
	}
}

// Path is the longest way from the end of a task to the end of its job.
type Path struct {
	// Next is the following task on the way, or -1.
	Next int
	// Length counts the later tasks' times and activation delays.
	Length time.Duration
}

// Paths gives each task's [Path] if task i takes takes(i). For a task that leads to the result,
// the way ends there. Only edges to later layers count, which leaves out the cycles that a way out
// through an OR allows.
func (g *Graph) Paths(takes func(i int) time.Duration) []Path {
	order := make([]int, len(g.nodes))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return g.Layer(b) - g.Layer(a) })
	paths := make([]Path, len(g.nodes))
	toResult := make([]bool, len(g.nodes))
	for _, i := range order {
		p := &paths[i]
		if p.Next, toResult[i] = -1, i == g.result; toResult[i] {
			continue
		}
		for _, e := range g.Dependants(i) {
			if g.Layer(e.Task) <= g.Layer(i) || toResult[i] && !toResult[e.Task] {
				continue
			}
			length := time.Duration(Time(paths[e.Task].Length).Add(g.Task(e.Task).Delay).Add(takes(e.Task)))
			if p.Next < 0 || length > p.Length || toResult[e.Task] != toResult[i] {
				p.Next, p.Length, toResult[i] = e.Task, length, toResult[e.Task]
			}
		}
	}
	return paths
}

// CriticalPath is the delay of one round of a lone job that never waits for a worker, if task i
// takes takes(i) and every branch is taken.
func (g *Graph) CriticalPath(takes func(i int) time.Duration) time.Duration {
	missing := make([]int, len(g.sets))
	released := make([]bool, len(g.nodes))
	var running endings
	release := func(i int, at Time) {
		if !released[i] {
			released[i] = true
			heap.Push(&running, ending{at.Add(g.Task(i).Delay).Add(takes(i)), i})
		}
	}
	for id, set := range g.sets {
		if missing[id] = len(set.Needs); missing[id] == 0 {
			release(set.Task, 0)
		}
	}
	var last ending
	for len(running) > 0 {
		last = running[0]
		heap.Pop(&running)
		if last.task == g.result {
			break
		}
		for _, e := range g.Dependants(last.task) {
			if missing[e.Set]--; missing[e.Set] == 0 {
				release(e.Task, last.at)
			}
		}
	}
	return time.Duration(last.at)
}

type ending struct {
	at   Time
	task int
}

// endings is a heap, earliest first.
type endings []ending

func (h endings) Len() int           { return len(h) }
func (h endings) Less(i, j int) bool { return h[i].at < h[j].at }
func (h endings) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *endings) Push(x any)        { *h = append(*h, x.(ending)) }
func (h *endings) Pop() any          { *h = (*h)[:len(*h)-1]; return nil }

// Link is an edge of a topology: some task on To depends on one on From.
type Link struct{ From, To string }

// Topology maps the skeleton onto servers, and lists each link once. Two dependent tasks on one
// server give a link from that server to itself.
func (g *Graph) Topology() []Link {
	var links []Link
	seen := map[[2]int]bool{}
	for _, n := range g.nodes {
		for _, e := range n.dependants {
			if pair := [2]int{n.server, g.ServerOf(e.Task)}; !seen[pair] {
				seen[pair] = true
				links = append(links, Link{g.servers[pair[0]], g.servers[pair[1]]})
			}
		}
	}
	return links
}
