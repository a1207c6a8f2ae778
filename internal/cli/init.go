package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weir/weir/examples"
	"github.com/weir/weir/internal/experiment"
	"github.com/weir/weir/internal/render"
	"github.com/weir/weir/internal/suggest"
)

func (a *app) initCommand() *cobra.Command {
	var example string
	names, list := listExamples()
	cmd := &cobra.Command{
		Use:     "init [FILE]",
		GroupID: groupTry,
		Short:   "Write a pipeline file to start from",
		Long: `Write a commented pipeline that runs as it is, to FILE or else to pipeline.yaml.
An example goes to NAME.yaml. "-" is standard output. No file is overwritten.

The examples:
` + strings.TrimRight(list, "\n"),
		Example: `  weir init
  weir init --example convoy && weir compare convoy.yaml`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			text, err := examples.Files.ReadFile(cmp.Or(example, "starter") + ".yaml")
			if err != nil {
				return experiment.Invalidf("there is no example %q%s", example, cmp.Or(suggest.Hint(example, names), "; there are "+strings.Join(names, ", ")))
			}
			return a.writeNew(append(args, cmp.Or(example, "pipeline")+".yaml")[0], text)
		},
	}
	cmd.Flags().StringVar(&example, "example", "", "write the example of this `NAME`")
	complete(cmd, "example", cobra.FixedCompletions(names, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

// listExamples gives the examples' names, and a table of them with their first lines.
func listExamples() (names []string, list string) {
	table := render.NewTable(render.Column{}, render.Column{})
	files, _ := examples.Files.ReadDir(".") // Reading what is embedded cannot fail.
	for _, file := range files {
		text, _ := examples.Files.ReadFile(file.Name())
		name := strings.TrimSuffix(file.Name(), ".yaml")
		first, _, _ := strings.Cut(string(text), "\n")
		names = append(names, name)
		table.Row("  "+name, strings.TrimPrefix(first, "# "))
	}
	return names, table.String()
}

func (a *app) writeNew(path string, text []byte) error {
	if path == "-" {
		return a.print(map[string]string{"text": string(text)}, string(text))
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if errors.Is(err, fs.ErrExist) {
		return experiment.Invalidf("%s already exists; give another name, or remove it", path)
	} else if err != nil {
		return experiment.Invalid(err)
	}
	_, err = file.Write(text)
	if err = errors.Join(err, file.Close()); err != nil {
		return err
	}
	return a.print(map[string]string{"file": path}, fmt.Sprintf("Wrote %s. Try \"weir sim %[1]s\", then \"weir run %[1]s\".\n", render.Safe(path)))
}
