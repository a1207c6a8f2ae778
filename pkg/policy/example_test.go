package policy_test

import (
	"fmt"
	"time"

	"github.com/weir/weir/pkg/job"
	"github.com/weir/weir/pkg/policy"
)

// Once it is registered, "policy: least-work:guard=1m" may stand in a pipeline file.
func init() {
	policy.Register("least-work", policy.Definition{
		New: func(policy.Spec, policy.Setting) policy.Policy {
			return policy.ByRank(func(t *policy.Task) int64 { return int64(t.Step.Mean + t.Step.Remaining) })
		},
	})
}

// This policy serves the job with the least work left. Like any other, it takes a guard.
func ExampleRegister() {
	spec, err := policy.Parse("least-work:guard=1m")
	if err != nil {
		panic(err)
	}
	p := spec.New(policy.Setting{Workers: 1})

	flow := &job.Flow{Name: "media"}
	p.Add(&policy.Task{Order: 1, Step: &policy.Step{Flow: flow, Name: "video", Mean: time.Minute}})
	p.Add(&policy.Task{Order: 2, Step: &policy.Step{Flow: flow, Name: "thumbnail", Mean: time.Second}})

	fmt.Println("at first:", p.Next(0).Step.Name)
	fmt.Println("past the guard:", p.Next(job.Time(2*time.Minute)).Step.Name)
	// Output:
	// at first: thumbnail
	// past the guard: video
}
