package messages

import "github.com/vmihailenco/msgpack/v5"

// Ints is a list with a number for each row. Its methods give the bytes of a plain list, without reflecting on each item.
type Ints[T int | int64] []T

// EncodeMsgpack implements [msgpack.CustomEncoder].
func (ints Ints[T]) EncodeMsgpack(enc *msgpack.Encoder) error {
	if ints == nil {
		return enc.EncodeNil()
	}
	err := enc.EncodeArrayLen(len(ints))
	for i := 0; i < len(ints) && err == nil; i++ {
		err = enc.EncodeInt(int64(ints[i]))
	}
	return err
}

// DecodeMsgpack implements [msgpack.CustomDecoder].
func (ints *Ints[T]) DecodeMsgpack(dec *msgpack.Decoder) error {
	length, err := dec.DecodeArrayLen()
	*ints = make(Ints[T], max(length, 0))
	for i := 0; i < length && err == nil; i++ {
		var n int64
		n, err = dec.DecodeInt64()
		(*ints)[i] = T(n)
	}
	return err
}
