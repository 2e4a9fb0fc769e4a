package picture

import (
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"encoding/hex"
	"image"
	"io"
	"regexp"
)

// An orientation says how to show the stored pixels: mirror them, and then perhaps swap rows for columns.
type orientation struct{ mirrorX, mirrorY, transpose bool }

// orientations are numbered as in EXIF. Any other number leaves an image as it is.
var orientations = map[int]orientation{
	2: {mirrorX: true},
	3: {mirrorX: true, mirrorY: true},
	4: {mirrorY: true},
	5: {transpose: true},
	6: {mirrorY: true, transpose: true},
	7: {mirrorX: true, mirrorY: true, transpose: true},
	8: {mirrorX: true, transpose: true},
}

func (o orientation) size(stored image.Point) image.Point {
	if o.transpose {
		return image.Pt(stored.Y, stored.X)
	}
	return stored
}

func (o orientation) upright(stored raster) raster {
	if o == (orientation{}) {
		return stored
	}
	origin, right, down := 0, channels, stored.stride
	if o.mirrorX {
		origin, right = origin+(stored.size.X-1)*right, -right
	}
	if o.mirrorY {
		origin, down = origin+(stored.size.Y-1)*down, -down
	}
	if o.transpose {
		right, down = down, right
	}
	target := newRaster(o.size(stored.size))
	for y := range target.size.Y {
		gather(target.row(y), stored.pix, origin+y*down, right)
	}
	return target
}

// gather copies each pixel with the byte after it, which the next pixel overwrites.
func gather(row, source []byte, from, step int) {
	for i := 0; i < len(row); i, from = i+channels, from+step {
		*(*[4]byte)(row[i : i+4 : i+4]) = [4]byte(source[from : from+4 : from+4])
	}
}

// metadata is where a file may state its orientation. Damage to it is ignored, as viewers ignore it.
type metadata struct{ exif, xmp []byte }

const exifPrefix = "Exif\x00\x00"

var xmpOrientation = regexp.MustCompile(`tiff:Orientation(?:="|>)([0-9])`)

// orientation prefers EXIF to XMP, as Pillow does.
func (m metadata) orientation() orientation {
	if number, ok := exifOrientation(bytes.TrimPrefix(m.exif, []byte(exifPrefix))); ok {
		return orientations[number]
	}
	if match := xmpOrientation.FindSubmatch(m.xmp); match != nil {
		return orientations[int(match[1][0]-'0')]
	}
	return orientation{}
}

func exifOrientation(tiff []byte) (number int, found bool) {
	const entrySize, orientationTag, longType = 12, 0x0112, 4
	if len(tiff) < 8 {
		return 0, false
	}
	var order binary.ByteOrder = binary.BigEndian
	if tiff[0] == 'I' {
		order = binary.LittleEndian
	}
	directory := int(order.Uint32(tiff[4:]))
	if directory+2 > len(tiff) {
		return 0, false
	}
	entries := tiff[directory+2:]
	for i := range min(int(order.Uint16(tiff[directory:])), len(entries)/entrySize) {
		switch entry := entries[i*entrySize:]; {
		case order.Uint16(entry) != orientationTag:
		case order.Uint16(entry[2:]) == longType:
			return int(order.Uint32(entry[8:])), true
		default:
			return int(order.Uint16(entry[8:])), true
		}
	}
	return 0, false
}

func jpegMetadata(data []byte) (m metadata) {
	const app1, startOfScan = 0xe1, 0xda
	for rest := data[2:]; len(rest) >= 4; {
		marker, end := rest[1], 2+int(binary.BigEndian.Uint16(rest[2:]))
		if rest[0] != 0xff || marker == 0xff || marker == 0 { // padding between segments
			rest = rest[1:]
			continue
		}
		if marker == startOfScan || end < 4 || end > len(rest) {
			break
		}
		switch content := rest[4:end]; {
		case marker != app1:
		case m.exif == nil && bytes.HasPrefix(content, []byte(exifPrefix)):
			m.exif = content
		case bytes.HasPrefix(content, []byte("http://ns.adobe.com/xap/1.0/\x00")):
			m.xmp = content
		}
		rest = rest[end:]
	}
	return m
}

func webpMetadata(data []byte) (m metadata) {
	for name, content := range riffChunks(data[riffHeaderSize:]) {
		switch name {
		case "EXIF":
			m.exif = content
		case "XMP ":
			m.xmp = content
		}
	}
	return m
}

func pngMetadata(data []byte) (m metadata) {
	var profile []byte
	var deflated bool
	for rest := data[8:]; len(rest) >= 12; {
		end := 8 + int(binary.BigEndian.Uint32(rest))
		if end+4 > len(rest) {
			break
		}
		switch name, content := string(rest[4:8]), rest[8:end]; name {
		case "eXIf":
			m.exif = content
		case "tEXt", "zTXt", "iTXt":
			switch keyword, text, _ := bytes.Cut(content, []byte{0}); string(keyword) {
			case "XML:com.adobe.xmp":
				m.xmp = text
			case "Raw profile type exif":
				profile, deflated = text, name == "zTXt"
			}
		}
		rest = rest[end+4:]
	}
	if m.exif == nil && len(profile) > 0 {
		m.exif = rawProfile(profile, deflated)
	}
	return m
}

// rawProfile reads EXIF as ImageMagick stores it in a PNG's text: three lines of heading, and then hexadecimal.
func rawProfile(text []byte, deflated bool) []byte {
	const longest = 1 << 20
	if deflated {
		inflater, err := zlib.NewReader(bytes.NewReader(text[1:]))
		if err != nil {
			return nil
		}
		text, _ = io.ReadAll(io.LimitReader(inflater, longest))
	}
	lines := bytes.SplitN(text, []byte("\n"), 4)
	exif, _ := hex.AppendDecode(nil, bytes.ReplaceAll(lines[len(lines)-1], []byte("\n"), nil))
	return exif
}
