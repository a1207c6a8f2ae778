package msg_test

import (
	"bytes"
	"errors"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/pkg/job"
	"github.com/weir/weir/pkg/msg"
)

var someFeedback = &msg.Feedback{Server: "db", Steps: []msg.StepFeedback{{Flow: "f", Task: "t", Service: 1, Measured: 2, Tasks: 3}}}

// feedbackV1 is someFeedback as the first version wrote it.
const feedbackV1 = "\x94\xadweir-feedback\x01\xa2db\x91\x95\xa1f\xa1t\x01\x02\x03"

func TestFeedbackComesBack(t *testing.T) {
	if got := string(someFeedback.Append(nil)); got != feedbackV1 {
		t.Errorf("wrote %q", got)
	}
	withNewField := strings.Replace(feedbackV1, "\x95", "\x96", 1) + "\xa1x"
	for _, data := range []string{feedbackV1, withNewField} {
		if got, err := msg.ParseFeedback([]byte(data)); err != nil || !reflect.DeepEqual(got, someFeedback) {
			t.Errorf("%q gave %+v, %v", data, got, err)
		}
	}
}

func TestLargestFeedbackFitsInAMessage(t *testing.T) {
	name := strings.Repeat("n", job.MaxNameBytes)
	step := msg.StepFeedback{Flow: name, Task: name, Service: math.MaxInt64, Measured: math.MaxInt64, Tasks: math.MaxInt32}
	f := &msg.Feedback{Server: name, Steps: slices.Repeat([]msg.StepFeedback{step}, msg.MaxFeedbackSteps)}
	data := f.Append(nil)
	if got, err := msg.ParseFeedback(data); len(data) > 1<<20 || err != nil || !reflect.DeepEqual(got, f) {
		t.Errorf("%d bytes, with the error %v", len(data), err)
	}
}

func TestBadFeedbackIsRefused(t *testing.T) {
	for name, c := range map[string]struct {
		data []byte
		want error
	}{
		"nothing":         {nil, msg.ErrMalformed},
		"a frame":         {(&msg.Frame{Epoch: 1}).Append(nil), msg.ErrMalformed},
		"cut short":       {[]byte(feedbackV1[:len(feedbackV1)-1]), msg.ErrMalformed},
		"more after it":   {[]byte(feedbackV1 + "\x00"), msg.ErrMalformed},
		"a negative time": {(&msg.Feedback{Steps: []msg.StepFeedback{{Measured: -time.Second}}}).Append(nil), msg.ErrMalformed},
		"too many steps":  {(&msg.Feedback{Steps: make([]msg.StepFeedback, msg.MaxFeedbackSteps+1)}).Append(nil), msg.ErrMalformed},
		"a newer version": {bytes.Replace([]byte(feedbackV1), []byte{1}, []byte{msg.Version + 1}, 1), msg.ErrVersion},
	} {
		if f, err := msg.ParseFeedback(c.data); f != nil || !errors.Is(err, c.want) {
			t.Errorf("%s gave %+v, %v", name, f, err)
		}
	}
}

func FuzzParseFeedback(f *testing.F) {
	f.Add([]byte(feedbackV1))
	f.Fuzz(func(t *testing.T, data []byte) {
		first, err := msg.ParseFeedback(data)
		if err != nil {
			return
		}
		if second, err := msg.ParseFeedback(first.Append(nil)); err != nil || !reflect.DeepEqual(first, second) {
			t.Errorf("%+v came back as %+v, %v", first, second, err)
		}
	})
}
