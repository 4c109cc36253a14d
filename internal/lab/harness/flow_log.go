package harness

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// LogLine is a line of the flow log.
type LogLine map[string]any

// Has reports whether the line has each of the fields, which are written as "name=value".
func (l LogLine) Has(fields ...string) bool {
	return !slices.ContainsFunc(fields, func(field string) bool {
		name, value, _ := strings.Cut(field, "=")
		return fmt.Sprint(l[name]) != value
	})
}

// Number returns a field that is one, or 0.
func (l LogLine) Number(name string) int {
	number, _ := l[name].(float64)
	return int(number)
}

// LogDir is the agent's log directory.
func (gw *Gateway) LogDir() string { return filepath.Join(gw.Dir, "log") }

// FlowLog returns the whole lines that have each of the fields, from all of the log's files.
func (gw *Gateway) FlowLog(fields ...string) (lines []LogLine) {
	gw.T.Helper()
	files, err := filepath.Glob(filepath.Join(gw.LogDir(), "flows*.log"))
	Check(gw.T, err)
	for _, file := range files {
		text, _ := os.ReadFile(file) // it may just have been rotated away
		for encoded := range strings.Lines(string(text)) {
			if !strings.HasSuffix(encoded, "\n") {
				break
			}
			var line LogLine
			Check(gw.T, json.Unmarshal([]byte(encoded), &line))
			if line.Has(fields...) {
				lines = append(lines, line)
			}
		}
	}
	return lines
}

// LogsFlow waits for a line of the flow log that has each of the fields, and returns the first.
func (gw *Gateway) LogsFlow(fields ...string) LogLine {
	gw.T.Helper()
	var lines []LogLine
	defer func() {
		if all := gw.FlowLog(); len(lines) == 0 {
			gw.T.Logf("the flow log ends: %v", all[max(0, len(all)-10):])
		}
	}()
	Eventually(gw.T, fmt.Sprintf("the flow log has %q", fields), func() bool {
		lines = gw.FlowLog(fields...)
		return len(lines) > 0
	})
	return lines[0]
}
