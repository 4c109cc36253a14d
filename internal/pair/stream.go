package pair

import (
	"errors"
	"io"

	"google.golang.org/grpc"

	"github.com/gwagent/gwagent/internal/boltfile"
	wire "github.com/gwagent/gwagent/proto/gwagent/pair/v1"
)

// This file carries records, of the spec or of the leases, over a gRPC stream.

// partSize is about how many bytes of records one message has.
const partSize = 1 << 20

// inParts splits records for a stream. Even none make one part.
func inParts(records []boltfile.Record) [][]*wire.Record {
	parts := [][]*wire.Record{nil}
	size := 0
	for _, r := range records {
		if size >= partSize {
			parts = append(parts, nil)
			size = 0
		}
		parts[len(parts)-1] = append(parts[len(parts)-1], &wire.Record{Key: r.Key, Value: r.Value})
		size += len(r.Key) + len(r.Value)
	}
	return parts
}

func appendRecords(records []boltfile.Record, part []*wire.Record) []boltfile.Record {
	for _, r := range part {
		records = append(records, boltfile.Record{Key: r.GetKey(), Value: r.GetValue()})
	}
	return records
}

// sendAll sends the records in parts, and returns the reply.
func sendAll[Request, Response any](
	stream grpc.ClientStreamingClient[Request, Response], records []boltfile.Record, wrap func([]*wire.Record) *Request,
) (*Response, error) {
	for _, part := range inParts(records) {
		err := stream.Send(wrap(part))
		if errors.Is(err, io.EOF) {
			break // the reply says why
		}
		if err != nil {
			return nil, err
		}
	}
	return stream.CloseAndRecv()
}

// receiveAll returns the records of a stream, and its last message.
func receiveAll[M interface{ GetRecords() []*wire.Record }](receive func() (M, error)) (records []boltfile.Record, last M, err error) {
	for {
		part, err := receive()
		if errors.Is(err, io.EOF) {
			return records, last, nil
		}
		if err != nil {
			return nil, last, err
		}
		records = appendRecords(records, part.GetRecords())
		last = part
	}
}
