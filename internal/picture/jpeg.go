package picture

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"image"
	"image/jpeg"
	"iter"
)

const (
	progressiveMarker = 0xc2
	scanMarker        = 0xda
	restartsMarker    = 0xdd
	app1Marker        = 0xe1
)

// jpegSegments yields the marker and content of each segment before the first scan.
func jpegSegments(data []byte) iter.Seq2[byte, []byte] {
	return func(yield func(byte, []byte) bool) {
		for rest := data[2:]; len(rest) >= 4; {
			marker, end := rest[1], 2+int(binary.BigEndian.Uint16(rest[2:]))
			if rest[0] != 0xff || marker == 0xff || marker == 0 { // padding between segments
				rest = rest[1:]
				continue
			}
			if marker == scanMarker || end < 4 || end > len(rest) || !yield(marker, rest[4:end]) {
				return
			}
			rest = rest[end:]
		}
	}
}

func jpegMetadata(data []byte) (m metadata) {
	for marker, content := range jpegSegments(data) {
		switch {
		case marker != app1Marker:
		case m.exif == nil && bytes.HasPrefix(content, []byte(exifPrefix)):
			m.exif = content
		case bytes.HasPrefix(content, []byte("http://ns.adobe.com/xap/1.0/\x00")):
			m.xmp = content
		}
	}
	return m
}

// jpegFrame explains a fault of Go's decoder, which calls some sound files damaged: in a progressive scan of
// a subsampled image, it counts the blocks between restart markers wrongly.
func jpegFrame(r *reader, _ image.Point) (image.Image, error) {
	frame, err := jpeg.Decode(r)
	if err == nil {
		return frame, nil
	}
	var has [256]bool
	for marker := range jpegSegments(r.data) {
		has[marker] = true
	}
	if has[progressiveMarker] && has[restartsMarker] {
		return nil, fmt.Errorf("it is progressive and has restart markers, which is not supported: "+
			"jpegtran -copy all rewrites it with no loss (%w)", err)
	}
	return nil, err
}
