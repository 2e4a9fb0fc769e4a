// Package floattext writes float32 values as the shortest decimals that read back to them.
package floattext

// Append appends f as a JSON number. NaN and the infinities, which JSON lacks, become strings.
func Append(dst []byte, f float32) []byte {
	return appendByStrconv(dst, float64(f), 32)
}

// AppendList appends values as a JSON array.
func AppendList(dst []byte, values []float32) []byte {
	dst = append(dst, '[')
	for i, f := range values {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = Append(dst, f)
	}
	return append(dst, ']')
}
