// Package oncall tests what lets an operator see and undo: history, confirmations, previews, flows, the flow log and backups.
package oncall

import (
	"testing"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/status"

	"github.com/gwagent/gwagent/internal/lab/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// failsAs asserts an error's code and stable reason, as in "Aborted STALE".
func failsAs(t *testing.T, err error, want string) {
	t.Helper()
	got := status.Code(err).String()
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			got += " " + info.GetReason()
		}
	}
	if got != want {
		t.Errorf("the error is %s, want %s: %v", got, want, err)
	}
}
