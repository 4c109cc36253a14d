package api

import (
	"context"
	"encoding/base64"
	"strconv"
	"strings"

	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/apiclient"
)

// A trailerLimit is how many bytes of HTTP/2 trailers a caller accepts. An error
// travels there, and one that is too large reaches the caller as a bare INTERNAL.
type trailerLimit int

const (
	// stockTrailerLimit is the default of gRPC for C++, Python, Java and others.
	stockTrailerLimit trailerLimit = 8 << 10

	// trailerOverhead covers the names of the fields, the short ones such as
	// content-type, and the 32 bytes that HTTP/2 charges for each (RFC 9113,
	// section 6.5.2). That is about 300; the rest is for what a proxy adds.
	trailerOverhead = 768
)

func trailerLimitOf(ctx context.Context) trailerLimit {
	for _, text := range metadata.ValueFromIncomingContext(ctx, apiclient.MaxErrorBytesKey) {
		if size, err := strconv.Atoi(text); err == nil {
			return max(trailerLimit(size), stockTrailerLimit)
		}
	}
	return stockTrailerLimit
}

// messageBytes is how long an error's message may be. It is sent twice, percent-encoded
// and again within the details, so it can grow to over four times that.
func (l trailerLimit) messageBytes() int { return int(l) / 10 }

func (l trailerLimit) fits(s *status.Status) bool {
	message := percentEncodedLen(s.Message())
	details := base64.StdEncoding.EncodedLen(proto.Size(s.Proto()))
	return trailerOverhead+message+details <= int(l)
}

// percentEncodedLen is the length of text in the grpc-message field, where a
// percent sign and each byte outside printable ASCII take three.
func percentEncodedLen(text string) int {
	size := len(text)
	for _, c := range []byte(text) {
		if c < ' ' || c > '~' || c == '%' {
			size += 2
		}
	}
	return size
}

// clip cuts text to maxBytes, marks the cut, and leaves it valid UTF-8, as a protobuf string must be.
func clip(text string, maxBytes int) string {
	if len(text) > maxBytes {
		text = text[:maxBytes] + "..."
	}
	return strings.ToValidUTF8(text, "?")
}
