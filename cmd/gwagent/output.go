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

	"github.com/gwagent/gwagent/internal/cli/render"
)

// output is a command's standard output.
type output struct {
	w              io.Writer
	terminal       *os.File // nil in a pipe
	temporaryLines int      // at the bottom of the screen, which the next write replaces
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
	view := render.View{Now: time.Now(), Color: o.live() && os.Getenv("NO_COLOR") == ""}
	if o.terminal != nil {
		view.Width, _, _ = term.GetSize(int(o.terminal.Fd())) // 0 if it is unknown
	}
	return view
}

// height returns how many lines can be redrawn: those above the cursor's.
func (o *output) height() int {
	_, rows, err := term.GetSize(int(o.terminal.Fd()))
	if err != nil || rows <= 0 {
		rows = 24
	}
	return max(rows-1, 2)
}

func (o *output) print(text string) error { return o.redraw(text, "") }

func (o *output) printJSON(style render.JSON, m proto.Message) error {
	text, err := style.Format(m)
	if err != nil {
		return err
	}
	return o.print(text)
}

// ANSI escape sequences.
const (
	eraseLinesAbove = "\r\x1b[%dA\x1b[J" // up that many lines, then erase to the end of the screen
	wrapOff         = "\x1b[?7l"
	wrapOn          = "\x1b[?7h"
)

// redraw erases the last temporary text. It then writes text that stays, and text that the next write erases.
func (o *output) redraw(permanent, temporary string) error {
	text := permanent
	if o.temporaryLines > 0 {
		text = fmt.Sprintf(eraseLinesAbove, o.temporaryLines) + text
	}
	o.temporaryLines = strings.Count(temporary, "\n")
	if o.temporaryLines > 0 {
		text += wrapOff + temporary + wrapOn // a line that wrapped would take two rows, and upset the count
	}
	_, err := io.WriteString(o.w, text)
	return err
}
