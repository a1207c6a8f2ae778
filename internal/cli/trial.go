package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/experiment"
	"github.com/weir/weir/internal/render"
	"github.com/weir/weir/internal/report"
)

// trialFlags are the flags that sim and run share.
type trialFlags struct {
	specFlags
	tasks, record string
	require       string
}

func (f *trialFlags) add(cmd *cobra.Command) {
	takesPipeline(cmd, false)
	f.addWorkload(cmd)
	f.addWhatIf(cmd)
	cmd.Flags().StringVar(&f.tasks, "tasks", "", "write a CSV with a row for each task to this `FILE`")
	cmd.Flags().StringVar(&f.record, "record", "", "write a trace that replays the run to this `FILE`")
	addRequire(cmd, &f.require)
}

// trial runs an experiment once, and prints its report.
func (a *app) trial(cmd *cobra.Command, args []string, f *trialFlags, work string, runner experiment.Runner) (err error) {
	files := f.outputs(args)
	defer files.close(&err)
	run := experiment.Run{Seed: f.seed}
	if run.Tasks, err = files.open("--tasks", f.tasks); err != nil {
		return err
	}
	if run.Record, err = files.open("--record", f.record); err != nil {
		return err
	}
	e, err := a.prepare(cmd, args, f.spec)
	if err != nil {
		return err
	}
	defer e.Close()

	running := a.showProgress(work, "jobs")
	run.Progress = running.set
	r, err := runner(cmd.Context(), e, run)
	running.stop()
	if r == nil {
		return err
	}
	if err = errors.Join(err, a.print(r, func() error { return render.Report(a.stdout, r) })); err != nil {
		return err
	}
	return errors.Join(checkRequire(f.require, r), checkNoneFailed(r))
}

func checkNoneFailed(r *report.Report) error {
	if r.Jobs.Failed > 0 {
		return fmt.Errorf("%s failed", render.Plural(r.Jobs.Failed, "job"))
	}
	return nil
}

// The values of --require.
const (
	requireTargets = "targets"
	requireBounded = "bounded"
)

func addRequire(cmd *cobra.Command, to *string) {
	choiceFlag(cmd, to, "require", "exit 3 unless the flows meet their targets, or the backlog is bounded", requireTargets, requireBounded)
}

func checkRequire(require string, r *report.Report) error {
	switch missed := experiment.MissedTargets(r); {
	case require == requireTargets && len(missed) > 0:
		return &unmetError{"too many jobs missed their target in " + strings.Join(missed, ", ")}
	case require == requireBounded && r.Stability.Verdict != report.Bounded:
		return &unmetError{fmt.Sprintf("the verdict is %s", r.Stability.Verdict)}
	}
	return nil
}
