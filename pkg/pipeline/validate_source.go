package pipeline

import (
	"slices"
	"strings"

	"github.com/weir/weir/pkg/msg"
)

func (c *checker) source(at path, s *Source) {
	const maxStreamBytes = 255
	if len(s.Stream) > maxStreamBytes || !oneWord(s.Stream) || strings.ContainsAny(s.Stream, `.*>/\`) {
		c.failf(at.to("stream"), `%s is not the name of a stream, which has at most %d bytes and no spaces or any of . * > / \`, quote(s.Stream), maxStreamBytes)
	}
	if err := checkSubject(s.Subject, true); err != nil {
		c.failf(at.to("subject"), "%s %w", quote(s.Subject), err)
	}
	const endless = "so each job would make more jobs without end"
	switch {
	case s.Stream == "" && c.ownTraffic(s.Subject):
		c.failf(at.to("subject"), "%s matches the pipeline's own messages, %s; start it with a name of yours", quote(s.Subject), endless)
	case slices.Contains(c.ownStreams(), s.Stream):
		c.failf(at.to("stream"), "%s is one of the pipeline's own streams, %s", quote(s.Stream), endless)
	}
}

func (c *checker) ownStreams() []string {
	return []string{"WEIR_LOG_" + c.Name, "WEIR_COMPLETED_" + c.Name, "WEIR_FAILED_" + c.Name, "WEIR_CHECKPOINTS_" + c.Name, "OBJ_" + c.valueStore()}
}

func (c *checker) valueStore() string { return "WEIR_VALUES_" + c.Name }

// ownTraffic reports whether a subscription would get the pipeline's commits, its requests to
// JetStream, or the answers to them.
func (c *checker) ownTraffic(subject string) bool {
	filter := strings.Split(subject, ".")
	if filter[0] == "*" {
		// Answers come on subjects of two tokens or more, which only wildcards match.
		return len(filter) > 1 && strings.Trim(subject, "*.>") == "" || slices.ContainsFunc(c.ownSubjects(), func(own string) bool { return matches(filter, own) })
	}
	return slices.ContainsFunc([]string{"weir." + c.Name, "_INBOX", "$JS.API", "$JS.ACK", "$O." + c.valueStore()}, func(root string) bool {
		return matches(filter[:min(len(filter), 1+strings.Count(root, "."))], root)
	})
}

// ownSubjects lists the subjects that the pipeline uses. A "?" stands for a token that no one can foresee.
func (c *checker) ownSubjects() []string {
	s := msg.Subjects(c.Name)
	own := []string{
		s.Submit(), s.Query(), s.Gate(), s.State(), s.Archive(true), s.Archive(false), s.CheckpointPart(), s.CheckpointHead(), s.Alive(0),
		"$JS.API.STREAM.INFO.?", "$JS.API.CONSUMER.CREATE.?.?", "$JS.API.CONSUMER.MSG.NEXT.?.?", "$JS.ACK.?.?.?.?.?.?.?",
		"$O." + c.valueStore() + ".C.?", "$O." + c.valueStore() + ".M.?",
	}
	for _, server := range c.AllServers() {
		own = append(own, s.Jobs(server.Name), s.Done(server.Name), s.Feedback(server.Name))
	}
	return own
}

func matches(filter []string, subject string) bool {
	tokens := strings.Split(subject, ".")
	for i, want := range filter {
		if i == len(tokens) || want != "*" && want != tokens[i] {
			return i < len(tokens) && want == ">"
		}
	}
	return len(filter) == len(tokens)
}
