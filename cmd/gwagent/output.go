package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/render"
)

// output is a command's standard output.
type output struct {
	w        io.Writer
	terminal *os.File // nil in a pipe
	drawn    int      // how many lines the next write replaces
}

func outputOf(cmd *cobra.Command) *output {
	o := &output{w: cmd.OutOrStdout()}
	if f, ok := o.w.(*os.File); ok && term.IsTerminal(int(f.Fd())) {
		o.terminal = f
	}
	return o
}

// live reports whether what was written can be redrawn.
func (o *output) live() bool { return o.terminal != nil && os.Getenv("TERM") != "dumb" }

func (o *output) view() render.View {
	return render.View{Now: time.Now(), Color: o.live() && os.Getenv("NO_COLOR") == ""}
}

// height returns how many lines can be redrawn: those above the cursor's.
func (o *output) height() int {
	if _, rows, err := term.GetSize(int(o.terminal.Fd())); err == nil && rows > 0 {
		return max(rows-1, 2)
	}
	return 23
}

func (o *output) print(text string) error { return o.redraw(text, "") }

func (o *output) printJSON(style render.JSON, m proto.Message) error {
	text, err := style.Format(m)
	if err != nil {
		return err
	}
	return o.print(text)
}

// redraw erases the last passing text, then writes some that stays and some that passes.
func (o *output) redraw(lasting, passing string) error {
	text := lasting
	if o.drawn > 0 {
		text = fmt.Sprintf("\r\x1b[%dA\x1b[J", o.drawn) + text
	}
	if o.drawn = strings.Count(passing, "\n"); o.drawn > 0 {
		text += "\x1b[?7l" + passing + "\x1b[?7h" // unwrapped, so that a line is a row
	}
	_, err := io.WriteString(o.w, text)
	return err
}
