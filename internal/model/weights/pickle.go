package weights

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"strings"
)

const frameOpcode = 0x95

// The opcodes of Python's pickletools that have an argument, by its form.
var (
	// fixedOpcodes and countedOpcodes are indexed by a size in bytes: the argument's, or that of the length before it.
	fixedOpcodes   = [...]string{1: "Khq\x80\x82", 2: "M\x83", 4: "Jjr\x84", 8: "G\x95"}
	countedOpcodes = [len(fixedOpcodes)]string{1: "UC\x8a\x8c", 4: "TXB\x8b", 8: "\x8d\x8e\x96"}
	// lineOpcodes has each opcode once for each line of its argument.
	lineOpcodes = "ILFSVgpPccii"
)

// A pickleReader hands gopickle one opcode at a time, without frames. So nothing is read past a pickle's end, and each
// length is known to lie inside the file before gopickle allocates it. It panics at one that does not.
type pickleReader struct {
	rest *bufio.Reader
	// left counts the bytes of rest.
	left   int64
	opcode []byte
}

func newPickleReader(r io.Reader, size int64) *pickleReader {
	return &pickleReader{rest: bufio.NewReader(r), left: size}
}

func (p *pickleReader) Read(into []byte) (int, error) {
	for len(p.opcode) == 0 {
		if opcode := p.takeOpcode(); opcode[0] != frameOpcode {
			p.opcode = opcode
		}
	}
	n := copy(into, p.opcode)
	p.opcode = p.opcode[n:]
	return n, nil
}

func (p *pickleReader) takeOpcode() []byte {
	taken := p.take(1)
	opcode := taken[0]
	for lines := strings.Count(lineOpcodes, string(rune(opcode))); lines > 0; {
		if taken = append(taken, p.take(1)...); taken[len(taken)-1] == '\n' {
			lines--
		}
	}
	for size := 1; size < len(fixedOpcodes); size *= 2 {
		if strings.IndexByte(fixedOpcodes[size], opcode) >= 0 {
			return append(taken, p.take(uint64(size))...)
		}
		if strings.IndexByte(countedOpcodes[size], opcode) >= 0 {
			var length [8]byte
			copy(length[:], p.take(uint64(size)))
			return slices.Concat(taken, length[:size], p.take(binary.LittleEndian.Uint64(length[:])))
		}
	}
	return taken
}

func (p *pickleReader) take(size uint64) []byte {
	if size > uint64(p.left) {
		panic(io.ErrUnexpectedEOF)
	}
	taken := make([]byte, size)
	if _, err := io.ReadFull(p.rest, taken); err != nil {
		panic(err)
	}
	p.left -= int64(size)
	return taken
}

// catchDamage is deferred by whoever reads a pickle. That is untyped, so a value of the wrong type means a damaged file.
func catchDamage(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("%w (%v)", errDamaged, cause)
	}
}
