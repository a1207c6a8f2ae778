package experiment

import (
	"maps"
	"slices"

	"github.com/weir/weir/internal/report"
)

// MissedTargets lists, in order of name, the flows that miss their target more often than they may.
func MissedTargets(r *report.Report) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(r.Flows)), func(name string) bool { return meetsTarget(r.Flows[name]) })
}

func meetsTarget(f report.Flow) bool {
	const rounding = 1e-12
	return f.MissRate <= f.AllowedMisses+rounding
}
