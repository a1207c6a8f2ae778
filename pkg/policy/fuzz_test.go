package policy_test

import (
	"reflect"
	"testing"

	"github.com/weir/weir/pkg/policy"
)

func FuzzSpecsReadBack(f *testing.F) {
	f.Add("marginal-cost: preempt=1ms, ordered=true,feedback=measured")
	f.Add("auto:guard=1h30m")
	f.Fuzz(func(t *testing.T, text string) {
		spec, err := policy.Parse(text)
		if err != nil {
			return
		}
		if again, err := policy.Parse(spec.String()); err != nil || !reflect.DeepEqual(again, spec) {
			t.Fatalf("%q reads back as %q, %v", spec, again, err)
		}
	})
}
