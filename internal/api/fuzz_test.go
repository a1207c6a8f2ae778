package api_test

import (
	"errors"
	"reflect"
	"testing"
	"time"

	"github.com/weir/weir/internal/api"
)

// FuzzRequests checks that any message is either refused with a code, or read as something that survives the binary form.
func FuzzRequests(f *testing.F) {
	f.Add([]byte(`{"flow":"f","id":"a","data":{"$bytes":"AP8="},"target":"1s","priority":-1,"headers":{"k":"v"}}`))
	f.Add(api.AppendSubmission(api.NewBatch(0), &api.Submission{ID: "a", Flow: "f", Data: api.Value{Bytes: []byte("1")}, Target: time.Second}))
	f.Add(api.AppendResult(api.NewBatch(0), 1, &api.Result{State: api.Failed, Err: api.Refused.Errorf("no")}))
	f.Fuzz(func(t *testing.T, data []byte) {
		survives := func(s *api.Submission) {
			want := *s
			if len(want.Headers) == 0 {
				want.Headers = nil
			}
			if len(want.Data.Bytes) == 0 {
				want.Data.Bytes = nil
			}
			var got api.Submission
			if err := api.ReadSubmissions(api.AppendSubmission(api.NewBatch(0), s), func(s *api.Submission) { got = *s }); err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("%+v came back as %+v: %v", want, got, err)
			}
		}
		request, jsonErr := api.ParseRequest(data, api.OpSubmit)
		if jsonErr == nil {
			survives(&request.Submission)
		}
		_, watchErr := api.ReadWatches(data)
		for _, err := range []error{jsonErr, watchErr, api.ReadSubmissions(data, survives), api.ReadResults(data, func(int, api.Result) {})} {
			if err != nil && !errors.Is(err, api.Invalid) && !errors.Is(err, api.TooLarge) {
				t.Errorf("the error %v has the wrong code", err)
			}
		}
	})
}
