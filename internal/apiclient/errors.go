package apiclient

import (
	"strings"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/status"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// ReasonOf returns the stable reason of an agent's error. It is empty if no agent answered.
func ReasonOf(err error) string { return detailOf[*errdetails.ErrorInfo](err).GetReason() }

// ViolationsOf returns why the agent refused a write, if it lists that.
func ViolationsOf(err error) []*pb.Violation { return detailOf[*pb.Violations](err).GetViolations() }

func detailOf[D any](err error) (none D) {
	for _, detail := range status.Convert(err).Details() {
		if found, ok := detail.(D); ok {
			return found
		}
	}
	return none
}

// Obstacle is what keeps a caller from its agent.
type Obstacle int

// The obstacles. Waiting helps only with the first two.
const (
	ConnectionLost Obstacle = iota // in TLS 1.3, also a refusal that was lost in the reset that follows it
	NotListening
	SocketForbidden
	AgentNotTrusted
	CallerNotTrusted
)

// IsPermanent reports whether waiting will not help.
func (o Obstacle) IsPermanent() bool { return o > NotListening }

// ObstacleOf goes by the message of an UNAVAILABLE error, since gRPC keeps nothing else of a connection's error.
func ObstacleOf(message string) Obstacle {
	switch {
	case strings.Contains(message, "dial unix") && strings.Contains(message, "permission denied"):
		return SocketForbidden
	case strings.Contains(message, "x509:"):
		return AgentNotTrusted
	case strings.Contains(message, "remote error: tls:"):
		return CallerNotTrusted
	case strings.Contains(message, "Error while dialing"):
		return NotListening
	default:
		return ConnectionLost
	}
}

// Cause strips gRPC's wrapping from the message of a connection's error.
func Cause(message string) string {
	if inner, ok := strings.CutPrefix(message, "connection error: desc = "); ok {
		message = strings.TrimPrefix(strings.Trim(inner, `"`), "transport: ")
	}
	if _, reason, ok := strings.Cut(message, ": connect: "); ok {
		return reason
	}
	return message
}
