package api

import (
	"bufio"
	"bytes"
	"slices"

	"google.golang.org/grpc"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func (s *service) Backup(_ *pb.BackupRequest, stream grpc.ServerStreamingServer[pb.BackupResponse]) error {
	parts := bufio.NewWriterSize(backupStream{stream}, backupPart)
	if err := s.agent.Backup(stream.Context(), parts); err != nil {
		return err
	}
	return parts.Flush()
}

// backupPart is the most that one message carries. Stock gRPC clients refuse a message of more than 4 MiB.
const backupPart = 256 << 10

type backupStream struct {
	grpc.ServerStreamingServer[pb.BackupResponse]
}

// Write splits data, because bufio passes on in one piece a write that is larger than its buffer.
func (s backupStream) Write(data []byte) (sent int, err error) {
	for part := range slices.Chunk(data, backupPart) {
		response := &pb.BackupResponse{Data: bytes.Clone(part)} // gRPC may read it after Send returns
		if err := s.Send(response); err != nil {
			return sent, err
		}
		sent += len(part)
	}
	return sent, nil
}
