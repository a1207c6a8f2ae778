//go:build unix

package words_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/testenv"
)

type request struct {
	Text string `json:"text"`
	Top  string `json:"top,omitempty"`
}

func TestWords(t *testing.T) {
	p := testenv.StartFile(t, "words.yaml", nil)
	for name, c := range map[string]struct {
		request
		want string
	}{
		"ranks, and breaks ties by the alphabet": {request{"The mill, the race and THE weir; a weir.", "3"}, "3 the 2 weir 1 a"},
		"gives ten by default":                   {request{"k j i h g f e d c b a", ""}, "1 a 1 b 1 c 1 d 1 e 1 f 1 g 1 h 1 i 1 j"},
		"finds no word in punctuation":           {request{"...", ""}, ""},
		"takes shell syntax as text":             {request{"echo $(echo hi) | `echo`", "1"}, "3 echo"},
		"takes more than a pipe holds":           {request{strings.Repeat("still water ", 10_000), "1"}, "10000 still"},
	} {
		if got := strings.Join(strings.Fields(p.Complete("words", c.request).String()), " "); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}

	_, err := p.Run(t.Context(), weir.Job{Flow: "words", Data: request{"weir", "many"}})
	if !errors.Is(err, weir.ErrFailed) || !strings.Contains(err.Error(), "many") {
		t.Errorf("the error is %v, want head's own", err)
	}
}
