package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"unicode/utf8"

	"golang.org/x/sys/unix"
)

func TestTopPrintsOnceIntoAPipe(t *testing.T) {
	s := newShell(t)
	s.report(shop())
	lines := strings.Split(s.expect("top", 0, "4 containers", "1 problem", "cpu 0.25 → 0.60"), "\n")
	if !strings.HasPrefix(lines[3], "shop_web_1") || !strings.HasPrefix(lines[4], "shop_mail_1") {
		t.Errorf("want the miss and then the busiest, got %q", lines)
	}
	s.expect("top --format json", 0, `"containers"`, `"actions"`)
	s.expect("version", 0, "trimtab ", "gossip protocol 1")
}

func TestTopFitsATerminalAndLeavesItAsItWas(t *testing.T) {
	const rows, columns = 12, 60
	const enterScreen, leaveScreen = "\x1b[?1049h\x1b[?25l", "\x1b[?25h\x1b[?1049l"
	const home, endLine, endScreen = "\x1b[H", "\x1b[K", "\x1b[J"
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR, 0)
	must(t, err)
	defer master.Close()
	fd := int(master.Fd())
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	must(t, err)
	must(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	must(t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: columns}))
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)

	s := newShell(t)
	s.report(shop())
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	go func() {
		defer terminal.Close()
		run(ctx, []string{"top", "--interval=100ms"}, process{stdout: terminal, stderr: terminal, lookupEnv: func(name string) (string, bool) { return s.env[name], true }})
	}()
	var shown strings.Builder
	reader := bufio.NewReader(io.TeeReader(master, &shown))
	for strings.Count(shown.String(), endScreen) < 2 {
		_, err := reader.ReadByte()
		must(t, err)
	}
	interrupt()
	_, _ = io.Copy(io.Discard, reader) // a terminal that is closed ends in an error

	first, _, _ := strings.Cut(strings.TrimPrefix(shown.String(), enterScreen+home), endScreen)
	lines := strings.Split(strings.ReplaceAll(first, endLine, ""), "\r\n")
	for _, line := range lines {
		if utf8.RuneCountInString(line) > columns || strings.Contains(line, "\x1b") {
			t.Errorf("the line %q", line)
		}
	}
	if len(lines) > rows || !strings.Contains(first, "and 2 more") || !strings.Contains(first, "Latest changes") || !strings.HasSuffix(shown.String(), leaveScreen) {
		t.Errorf("it showed %q", shown.String())
	}
}
