package pipeline

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/weir/weir/pkg/job"
)

// handlerKey is a key that says how a task's work is done.
type handlerKey struct {
	name  string
	given func(*Task) bool
	// with lists the kinds of handler that the key goes with. It is nil for the kinds themselves.
	with []string
}

var handlerKeys = [...]handlerKey{
	{"handler", func(t *Task) bool { return t.Handler != "" }, nil},
	{"run", func(t *Task) bool { return len(t.Run) > 0 }, nil},
	{"http", func(t *Task) bool { return t.HTTP != "" }, nil},
	{"worker", func(t *Task) bool { return t.Worker != "" }, nil},
	{"publish", func(t *Task) bool { return t.Publish != "" }, nil},
	{"env", func(t *Task) bool { return len(t.Env) > 0 }, []string{"run"}},
	{"stdin", func(t *Task) bool { return t.Stdin != "" }, []string{"run"}},
	{"method", func(t *Task) bool { return t.Method != "" }, []string{"http"}},
	{"headers", func(t *Task) bool { return len(t.Headers) > 0 }, []string{"http", "publish"}},
	{"body", func(t *Task) bool { return t.Body != "" }, []string{"http", "publish"}},
	{"output", func(t *Task) bool { return t.Output != "" }, []string{"run", "http", "worker"}},
}

// handlerKind checks that the task has at most one handler, and only the keys that go with it.
func (c *checker) handlerKind(at path, t *Task) {
	kind := ""
	for _, key := range handlerKeys {
		switch {
		case !key.given(t):
		case key.with == nil && kind == "":
			kind = key.name
		case key.with == nil:
			c.failf(at.to(key.name), "a task has one handler, and this one also has %q", kind)
			return
		case !slices.Contains(key.with, kind):
			c.failf(at.to(key.name), `goes only with "%s"`, strings.Join(key.with, `" or "`))
		}
	}
}

// httpToken matches a method, or the name of a header.
var httpToken = regexp.MustCompile("^[-!#$%&'*+.^_`|~0-9A-Za-z]+$")

func (c *checker) handler(at path, t *Task) {
	c.handlerKind(at, t)
	switch {
	case t.Handler != "":
		c.name(at.to("handler"), t.Handler)
	case t.Worker != "":
		c.name(at.to("worker"), t.Worker)
	case len(t.Run) > 0:
		c.process(at, t)
	case t.HTTP != "":
		c.request(at, t)
	case t.Publish != "":
		if err := checkSubject(placeholder.ReplaceAllString(t.Publish, "x"), false); err != nil {
			c.failf(at.to("publish"), "%s %w", quote(t.Publish), err)
		}
	}
	c.headers(at, t.Headers)
	if t.Output != "" && !slices.Contains(outputs, t.Output) {
		c.failf(at.to("output"), "%s is unknown%s", quote(t.Output), oneOf(t.Output, outputs))
	}
}

var placeholder = regexp.MustCompile(`\{\{.*?\}\}`)

func (c *checker) process(at path, t *Task) {
	if strings.TrimSpace(t.Run[0]) == "" {
		c.failf(at.to("run"), "the program's name is blank")
	}
	if slices.ContainsFunc(t.Run, func(arg string) bool { return strings.Contains(arg, "\x00") }) {
		c.failf(at.to("run"), "an argument cannot hold a zero byte")
	}
	for _, name := range slices.Sorted(maps.Keys(t.Env)) {
		if name == "" || !oneWord(name) || strings.Contains(name, "=") {
			c.failf(at.to("env", name), `the name of a variable cannot be empty, or hold spaces or "="`)
		} else if strings.Contains(t.Env[name], "\x00") {
			c.failf(at.to("env", name), "a variable cannot hold a zero byte")
		}
	}
}

// request does not print the URL, which may hold a password.
func (c *checker) request(at path, t *Task) {
	if t.Method != "" && (!httpToken.MatchString(t.Method) || t.Method != strings.ToUpper(t.Method)) {
		c.failf(at.to("method"), "%s is not an HTTP method%s", quote(t.Method), oneOf(t.Method, []string{"GET", "POST", "PUT", "PATCH", "DELETE", "HEAD"}))
	}
	if strings.HasPrefix(t.HTTP, "{{") {
		return // The scheme and host come from the node's environment.
	}
	u, err := url.Parse(placeholder.ReplaceAllString(t.HTTP, "0"))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" {
		c.failf(at.to("http"), "expected a URL such as https://host/path")
	}
}

func (c *checker) headers(at path, headers map[string]string) {
	seen := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		switch twin := seen[strings.ToLower(name)]; {
		case !httpToken.MatchString(name):
			c.failf(at.to("headers", name), "is not the name of a header")
		case twin != "":
			c.failf(at.to("headers", name), "is the same header as %s", quote(twin))
		case strings.ContainsFunc(headers[name], func(r rune) bool { return r != '\t' && unicode.IsControl(r) }):
			c.failf(at.to("headers", name), "a header cannot hold a line break or another control character")
		}
		seen[strings.ToLower(name)] = name
	}
}

func oneWord(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return unicode.IsSpace(r) || unprintable(r) })
}

// checkSubject says why s is not a NATS subject. It refuses a wildcard inside a token, which NATS
// would take literally.
func checkSubject(s string, wildcards bool) error {
	if !oneWord(s) || len(s) > job.MaxNameBytes {
		return fmt.Errorf("is not a subject, which has at most %d bytes and no spaces or control characters", job.MaxNameBytes)
	}
	tokens := strings.Split(s, ".")
	for i, token := range tokens {
		switch {
		case token == "":
			return errors.New("is not a subject: each part between dots needs a character")
		case !strings.ContainsAny(token, "*>"):
		case !wildcards:
			return errors.New("has a wildcard, but a message goes to one subject")
		case len(token) > 1:
			return errors.New("has a wildcard that is not a whole part between dots")
		case token == ">" && i < len(tokens)-1:
			return errors.New(`has ">" before its end`)
		}
	}
	return nil
}
