package weights

import (
	"archive/zip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/big"
	"slices"
	"strings"

	"github.com/nlpodyssey/gopickle/pickle"
	"github.com/nlpodyssey/gopickle/types"
)

const resave = "save the model again with save_pretrained"

// readPyTorch reads a state dict written by torch.save. The pickle's only callables are those of findClass, so none
// of its code runs. gopickle's own pytorch package is not used, as it holds every tensor in memory.
func readPyTorch(f file) (tensors map[string]Tensor, err error) {
	defer catchDamage(&err)
	p := torchFile{file: f, storages: map[string]*storage{}}
	read := p.readLegacy
	if f.startsWith("PK") {
		read = p.readZip
	}
	root, err := read()
	if err != nil {
		return nil, err
	}
	return stateDict(root)
}

type torchFile struct {
	file
	storages map[string]*storage
}

// storage is a flat array that tensors are views of. Its data is found after the pickle is read.
type storage struct {
	storageType
	data *io.SectionReader
}

type storageType struct {
	dtype dtype
	size  int64
}

var storageTypes = map[string]storageType{
	"DoubleStorage": {"F64", 8}, "FloatStorage": {"F32", 4}, "HalfStorage": {"F16", 2}, "BFloat16Storage": {"BF16", 2},
	"LongStorage": {"I64", 8}, "IntStorage": {"I32", 4}, "ShortStorage": {"I16", 2}, "CharStorage": {"I8", 1},
	"ByteStorage": {"U8", 1}, "BoolStorage": {"BOOL", 1},
}

// view is a tensor whose storage has not been located yet.
type view struct {
	Tensor
	of *storage
}

// readZip reads the format of PyTorch 1.6 and later: NAME/data.pkl, and NAME/data/KEY for each storage.
func (p torchFile) readZip() (any, error) {
	archive, err := zip.NewReader(p, p.size)
	if err != nil {
		return nil, fmt.Errorf("%w (%w)", errDamaged, err)
	}
	records := map[string]*zip.File{}
	for _, record := range archive.File {
		_, name, _ := strings.Cut(record.Name, "/")
		records[name] = record
	}
	locate := func(name string) (*io.SectionReader, error) {
		record := records[name]
		if record == nil || record.Method != zip.Store {
			return nil, fmt.Errorf("it is a zip archive that torch.save did not write: %s", resave)
		}
		offset, err := record.DataOffset()
		if err != nil {
			return nil, err
		}
		return p.section(offset, int64(record.UncompressedSize64))
	}
	pickled, err := locate("data.pkl")
	if err != nil {
		return nil, err
	}
	root, _, err := p.unpickle(pickled)
	if err != nil {
		return nil, err
	}
	for key, s := range p.storages {
		if s.data, err = locate("data/" + key); err != nil {
			return nil, err
		}
	}
	return root, nil
}

// readLegacy reads five pickles in a row, and then each storage behind its number of elements.
func (p torchFile) readLegacy() (any, error) {
	const magic, root, keys = 0, 3, 4 // between them are the format's version and the writer's platform
	var pickles [5]any
	var offset int64
	for i := range pickles {
		value, size, err := p.unpickle(io.NewSectionReader(p, offset, p.size-offset))
		if err != nil {
			return nil, err
		}
		pickles[i], offset = value, offset+size
		if n, ok := pickles[magic].(*big.Int); !ok || n.Text(16) != "1950a86a20f9469cfc6c" {
			return nil, fmt.Errorf("torch.save did not write it: %s", resave)
		}
	}
	var err error
	for _, key := range *pickles[keys].(*types.List) {
		var count [8]byte
		if _, err := p.ReadAt(count[:], offset); err != nil {
			return nil, errDamaged
		}
		offset += int64(len(count))
		s := p.storages[key.(string)]
		if s.data, err = p.section(offset, int64(binary.LittleEndian.Uint64(count[:]))*s.size); err != nil {
			return nil, err
		}
		offset += s.data.Size()
	}
	return pickles[root], nil
}

func (p torchFile) unpickle(section *io.SectionReader) (value any, size int64, err error) {
	opcodes := newPickleReader(section, section.Size())
	u := pickle.NewUnpickler(opcodes)
	u.FindClass = findClass
	u.PersistentLoad = func(id any) (any, error) {
		// ("storage", type, key, device, length), and in legacy files a view that is None since PyTorch 0.4.
		fields := *id.(*types.Tuple)
		if fields[0] != "storage" || len(fields) > 5 && fields[5] != nil {
			return nil, errNotStateDict
		}
		key := fields[2].(string)
		if p.storages[key] == nil {
			p.storages[key] = &storage{storageType: fields[1].(storageType)}
		}
		return p.storages[key], nil
	}
	value, err = u.Load()
	if err != nil && !errors.Is(err, errNotStateDict) {
		err = fmt.Errorf("%w (%w)", errDamaged, err)
	}
	return value, section.Size() - opcodes.left, err
}

var errNotStateDict = errors.New("it holds more than a dict of tensors: " + resave)

type callable func(args ...any) any

func (c callable) Call(args ...any) (any, error) { return c(args...), nil }

func findClass(module, name string) (any, error) {
	if kind, ok := storageTypes[name]; ok && module == "torch" {
		return kind, nil
	}
	switch module + "." + name {
	case "torch._utils._rebuild_tensor_v2":
		return callable(rebuildTensor), nil
	case "torch._utils._rebuild_parameter":
		return callable(func(args ...any) any { return args[0] }), nil
	}
	return nil, fmt.Errorf("it asks for Python's %s.%s, so %w", module, name, errNotStateDict)
}

// rebuildTensor takes a storage, an offset, a shape and strides.
func rebuildTensor(args ...any) any {
	s := args[0].(*storage)
	t := Tensor{dtype: s.dtype, offset: args[1].(int), Shape: ints(args[2]), strides: ints(args[3])}
	rowMajor, stride := true, 1
	for axis, dim := range slices.Backward(t.Shape) {
		if t.strides[axis] != stride {
			rowMajor = false
		}
		stride *= dim
	}
	if rowMajor {
		t.strides = nil
	}
	return view{t, s}
}

func ints(tuple any) []int {
	var values []int
	for _, value := range *tuple.(*types.Tuple) {
		values = append(values, value.(int))
	}
	return values
}

func stateDict(root any) (map[string]Tensor, error) {
	var entries types.Dict
	switch dict := root.(type) {
	case *types.Dict:
		entries = *dict
	case *types.OrderedDict:
		for key, entry := range dict.Map {
			entries.Set(key, entry.Value)
		}
	default:
		return nil, errNotStateDict
	}
	tensors := make(map[string]Tensor, len(entries))
	for _, entry := range entries {
		v, ok := entry.Value.(view)
		if !ok {
			return nil, fmt.Errorf("its entry %v is not a tensor, so %w", entry.Key, errNotStateDict)
		}
		if v.storage = v.of.data; v.storage == nil {
			return nil, errDamaged
		}
		tensors[entry.Key.(string)] = v.Tensor
	}
	return tensors, nil
}
