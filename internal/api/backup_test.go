package api

import (
	"bytes"
	"errors"
	"io"
	"testing"

	"google.golang.org/grpc"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func TestALargeBackupReachesAStockClient(t *testing.T) {
	const stockMessageLimit = 4 << 20
	archive := bytes.Repeat([]byte("archive"), 1<<20)
	inOneWrite := func(w io.Writer) error {
		_, err := w.Write(archive)
		return err
	}
	client := pb.NewGatewayServiceClient(connect(t, fakeAgent{backup: inOneWrite}))
	stream, err := client.Backup(t.Context(), &pb.BackupRequest{}, grpc.MaxCallRecvMsgSize(stockMessageLimit))
	check(t, err)

	var got []byte
	for {
		part, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			break
		}
		check(t, err)
		got = append(got, part.GetData()...)
	}
	if !bytes.Equal(got, archive) {
		t.Errorf("the %d bytes that arrived differ from the %d that were sent", len(got), len(archive))
	}
}
