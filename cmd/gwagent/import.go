package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/gwagent/gwagent/internal/cli/dnsmasq"
	"github.com/gwagent/gwagent/internal/cli/render"
	"github.com/gwagent/gwagent/internal/cli/specfile"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func newImportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import [-f] FILE...",
		Short: "Print dnsmasq's hosts as reservations, or its whole site as a spec",
		Long: `Import reads dnsmasq's configuration, hosts, ethers and lease files, and those that they name,
and prints reservations to add to a spec, or with --full a whole spec. What it cannot carry over
goes to standard error. It needs no agent and no privileges.`,
	}
	file := cmd.Flags().StringP("file", "f", "", "a `file` of dnsmasq's; - is standard input")
	into := cmd.Flags().String("spec", "", "leave out the hosts that do not fit the spec in this `file`; with --full, start from it")
	full := cmd.Flags().Bool("full", false, "print a whole spec, with networks, options, boot files, resolvers and DNS records")
	root := cmd.Flags().String("root", "/", "the `directory` that holds a copy of dnsmasq's machine, for the files that others name")
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		if *file != "" {
			names = append(names, *file)
		}
		if len(names) == 0 {
			return errors.New("give one file or more, as arguments or with -f; - is standard input")
		}
		copied, err := filepath.Abs(*root)
		if err != nil {
			return err
		}
		return importFiles(cmd, names, machineCopy(copied), inputFile(*into), *full)
	}
	return cmd
}

// machineCopy is the absolute path of a directory that stands for the root of dnsmasq's machine.
type machineCopy string

// pathOf returns the path that a file here has on that machine, or "" if it lies outside the copy.
func (m machineCopy) pathOf(name string) string {
	absolute, absErr := filepath.Abs(name)
	relative, relErr := filepath.Rel(string(m), absolute)
	if name == "-" || absErr != nil || relErr != nil || !filepath.IsLocal(relative) {
		return ""
	}
	return filepath.Join("/", relative)
}

// filesAmong replaces each directory with the files in it that dnsmasq would read.
func filesAmong(names []string) (files []string, err error) {
	for _, name := range names {
		if info, err := os.Stat(name); err != nil || !info.IsDir() || name == "-" {
			files = append(files, name)
			continue
		}
		entries, err := os.ReadDir(name)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if !entry.IsDir() && dnsmasq.IsConfiguration(entry.Name()) {
				files = append(files, filepath.Join(name, entry.Name()))
			}
		}
	}
	return files, nil
}

func readDnsmasq(cmd *cobra.Command, names []string, root machineCopy, options dnsmasq.Options) (*dnsmasq.Result, error) {
	files, err := filesAmong(names)
	if err != nil {
		return nil, err
	}
	var inputs []dnsmasq.Input
	for _, name := range files {
		in, err := inputFile(name).open(cmd)
		if err != nil {
			return nil, err
		}
		defer in.Close()
		inputs = append(inputs, dnsmasq.Input{Reader: in, Name: inputFile(name).String(), Path: root.pathOf(name)})
	}
	return dnsmasq.Import(inputs, options)
}

func importFiles(cmd *cobra.Command, names []string, root machineCopy, into inputFile, full bool) (err error) {
	options := dnsmasq.Options{Full: full, Machine: os.DirFS(string(root)), Dir: cmp.Or(root.pathOf("."), "/"), Now: time.Now()}
	if into != "" {
		options.Into, err = readSpec(cmd, into, specfile.Load)
		if err != nil {
			return err
		}
	}
	if full && root == "/" {
		options.Links, err = dnsmasq.LocalLinks()
		if err != nil {
			return err
		}
	}
	result, err := interruptibly(cmd, func() (*dnsmasq.Result, error) { return readDnsmasq(cmd, names, root, options) })
	if result != nil {
		printLosses(cmd, result.Losses, full)
	}
	switch {
	case err != nil:
		return err
	case full:
		return printImported(cmd, "", result.Spec)
	case len(result.Reservations) > 0:
		// The file that this is appended to may not end in a newline.
		return printImported(cmd, "\n", &pb.Spec{Reservations: result.Reservations})
	case len(names) > 1:
		return errors.New("the files have no host that can be carried over")
	default:
		return fmt.Errorf("%s has no host that can be carried over", inputFile(names[0]))
	}
}

func printLosses(cmd *cobra.Command, losses []dnsmasq.Loss, byKind bool) {
	if byKind {
		for _, line := range dnsmasq.Summarise(losses) {
			cmd.PrintErrln(render.Line(line))
		}
		return
	}
	for _, loss := range losses {
		cmd.PrintErrln(render.Line(loss.String()))
	}
}

func printImported(cmd *cobra.Command, before string, imported *pb.Spec) error {
	text, err := specfile.YAML(imported)
	if err != nil {
		return err
	}
	return outputOf(cmd).print(before + string(text))
}
