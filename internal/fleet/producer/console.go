package producer

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"syscall"
	"unicode"
	"unicode/utf8"

	"github.com/vbauerster/mpb/v8"
	"golang.org/x/term"
)

// Console is standard error, shared by the log and the progress bar. Lines written to it while a
// bar is showing appear above the bar, and control characters are spelled out. It is safe for concurrent use.
type Console struct {
	out      io.Writer
	terminal bool

	mu  sync.Mutex
	bar *mpb.Progress
	// hasStatus says that the last line is one to be erased, and statusOver that no more are wanted.
	hasStatus, statusOver bool
}

// NewConsole wraps out, which is usually os.Stderr. Give the result to the logger and to the [Job].
func NewConsole(out io.Writer) *Console {
	return &Console{out: out, terminal: isTerminal(out) && os.Getenv("TERM") != "dumb"}
}

// Terminal reports whether a person is watching.
func (c *Console) Terminal() bool { return c.terminal }

func (c *Console) Write(line []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.eraseStatus()
	spelled := spellControls(line)
	if c.bar != nil {
		if _, err := c.bar.Write(spelled); err == nil {
			return len(line), nil
		}
	}
	if _, err := c.out.Write(spelled); err != nil {
		return 0, err
	}
	return len(line), nil
}

// ShowStatus puts one line in place of the last, for what goes on before a job's bar is drawn. The next write erases it.
func (c *Console) ShowStatus(text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.eraseStatus(); c.terminal && !c.statusOver && text != "" {
		// Wrapping is off meanwhile, since only one line of the screen is erased.
		fmt.Fprintf(c.out, "\x1b[?7l%s\x1b[?7h", spellControls([]byte(strings.Join(strings.Fields(text), " "))))
		c.hasStatus = true
	}
}

func (c *Console) eraseStatus() {
	if c.hasStatus {
		fmt.Fprint(c.out, "\r\x1b[K")
		c.hasStatus = false
	}
}

func (c *Console) endStatus() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.eraseStatus()
	c.statusOver = true
}

// spellControls keeps a cell or a file's name from giving a terminal orders. JSON stays JSON, since
// the controls that it can hold unescaped get its own spelling.
func spellControls(text []byte) (spelled []byte) {
	for len(text) > 0 {
		r, size := utf8.DecodeRune(text)
		switch {
		case (r < ' ' && r != '\n' && r != '\t') || (r == utf8.RuneError && size == 1):
			spelled = fmt.Appendf(spelled, `\x%02x`, text[0])
		case r > ' ' && unicode.IsControl(r):
			spelled = fmt.Appendf(spelled, `\u%04x`, r)
		default:
			spelled = append(spelled, text[:size]...)
		}
		text = text[size:]
	}
	return spelled
}

// isScreen reports whether an output is a terminal, as standard output or by a name such as /dev/tty.
func (p *plan) isScreen(location string) bool {
	if !p.stream || location == standardStream {
		return p.stream && isTerminal(p.Stdout)
	}
	if info, err := os.Stat(location); err != nil || info.Mode()&os.ModeCharDevice == 0 {
		return false
	}
	device, err := os.OpenFile(location, os.O_WRONLY|syscall.O_NOCTTY, 0)
	if err != nil {
		return false
	}
	defer device.Close()
	return isTerminal(device)
}

// show draws a bar until the function that it returns is called.
func (c *Console) show(add func(*mpb.Progress) *mpb.Bar) (bar *mpb.Bar, hide func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.bar = mpb.New(mpb.WithOutput(c.out), mpb.ForceTTY(), mpb.WithAutoRefresh())
	bar = add(c.bar)
	return bar, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		bar.Abort(true)
		c.bar.Wait()
		c.bar = nil
	}
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// announce tells of something that the summary will too. On a terminal, once is enough.
func (p *plan) announce(notice string) {
	if p.terminal() != nil {
		p.Logger.Info(notice)
	} else {
		p.Logger.Warn(notice)
	}
}

func (p *plan) showStatus(text string) {
	if console := p.terminal(); console != nil {
		console.ShowStatus(text)
	}
}

// terminal is nil if nobody is watching.
func (p *plan) terminal() *Console {
	console, ok := p.Stderr.(*Console)
	if !ok {
		console = NewConsole(p.Stderr)
	}
	if !console.terminal {
		return nil
	}
	return console
}
