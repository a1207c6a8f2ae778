package handler

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
)

// escapeArgument is for an argument that the program may still take for an option.
func escapeArgument(dst []byte, p piece) ([]byte, error) {
	if p.fromJob && len(dst) == 0 && strings.HasPrefix(p.line(), "-") {
		return nil, errors.New(`the value starts with "-", and would be read as an option; put "--" before it in run, or join it to its option, as in --name={{…}}`)
	}
	return escapeOperand(dst, p)
}

func escapeOperand(dst []byte, p piece) ([]byte, error) {
	value := p.line()
	if strings.ContainsRune(value, 0) {
		return nil, errors.New("the value holds a NUL byte, which only stdin can carry")
	}
	return append(dst, value...), nil
}

var (
	interpreter = regexp.MustCompile(`^((ba|da|a|k|z|c|tc|fi)?sh|python[\d.]*|perl|ruby|node|php|[gm]?awk)$`)
	// These join all their arguments into one command line.
	joiningShell = regexp.MustCompile(`^(cmd|powershell|pwsh)$`)
	codeOption   = regexp.MustCompile(`^-[a-zA-Z]*[ce]$`)
	// These options take a value that is not the script, as in "-euo pipefail" and "-v name=value".
	valueOption = regexp.MustCompile(`^([-+][a-z]*[oO]|-[WXFI])$`)
)

// checkCode refuses a command line in which the job would supply the program, or the script of a
// well-known interpreter. It catches a natural slip; it cannot know every program that runs another.
func checkCode(argv []*text) error {
	if argv[0].usesJob() {
		return errors.New("run: the program cannot come from the job")
	}
	for i, arg := range argv[:len(argv)-1] {
		// Further on, as in "timeout 5 sh -c …", only the option shows that a word is a program.
		if i > 0 && !codeOption.MatchString(argv[i+1].prefix()) {
			continue
		}
		program := strings.TrimSuffix(strings.ToLower(filepath.Base(arg.prefix())), ".exe")
		if code := jobAsCode(program, argv[i+1:]); code != nil {
			return fmt.Errorf(`%s: %s would run the job's data as code; pass the field in env, on stdin, or as an argument after the script, as in [sh, -c, 'echo "$1"', --, "{{data.x}}"]`,
				code.where, program)
		}
	}
	return nil
}

// jobAsCode finds an argument from the job that is, or comes before, the program's script.
func jobAsCode(program string, args []*text) *text {
	joins := joiningShell.MatchString(program)
	if !joins && !interpreter.MatchString(program) {
		return nil
	}
	for i := 0; i < len(args); i++ {
		switch word := args[i].prefix(); {
		case args[i].usesJob():
			return args[i]
		case joins && strings.EqualFold(word, "-File"):
			return jobAsCode("sh", args[i+1:])
		case joins:
		case valueOption.MatchString(word), word == "-v" && strings.HasSuffix(program, "awk"):
			i++
		case !strings.HasPrefix(word, "-"):
			return nil
		}
	}
	return nil
}

func isBatchFile(path string) bool {
	ext := strings.ToLower(filepath.Ext(path))
	return runtime.GOOS == "windows" && (ext == ".bat" || ext == ".cmd")
}
