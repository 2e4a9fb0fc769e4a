package graph

import "slices"

// The inputs of a graph that reads images.
const (
	// PixelValues is uint8 [tiles, height, width, 3], in RGB. For Qwen2-VL each tile is one patch.
	PixelValues = "pixels"
	// FeatureOrder is int32 [image tokens]: for each, the number of a patch among all tiles, or -1 to end a line.
	FeatureOrder = "feature_order"
	// PatchPositions is int32 [patches, 2]: each patch's row and column.
	PatchPositions = "patch_positions"
	// WindowPatches is int32 [windows, patches in a full one]: each window's patches, and then -1.
	WindowPatches = "window_patches"
	// WindowPlaces is int32 [patches]: where each is among all of WindowPatches.
	WindowPlaces = "window_places"
)

const channels = 3

var pixelsPort = port{PixelValues, typeUint8, []any{"tiles", nil, nil, channels}}

// extent is a size in two dimensions.
type extent struct{ height, width int }

func (e extent) area() int { return e.height * e.width }

// over is the number of whole parts that fit each way.
func (e extent) over(part extent) extent { return extent{e.height / part.height, e.width / part.width} }

// extent reads a setting that is one side, or a height and a width.
func (c config) extent(fallback int, key string) extent {
	if _, pair := setting[any](c, nil, key).([]any); !pair {
		side := c.size(fallback, key)
		return extent{side, side}
	}
	sides := setting[[]int](c, nil, key)
	if len(sides) != 2 || slices.Min(sides) < 1 {
		c.refuse(key)
	}
	return extent{sides[0], sides[1]}
}

func (p Pixels) tile() extent { return extent{p.Height, p.Width} }

// require refuses an image processor that makes tiles of another size.
func (p Pixels) require(tile extent) {
	if p.tile() != tile {
		fail(ErrUnsupported, "its image processor makes tiles of %dx%d pixels, and config.json asks for %dx%d",
			p.Width, p.Height, tile.width, tile.height)
	}
}

// convolution reads a convolution whose stride is its size, as a linear layer over a patch with its channels last.
// frames is its depth in time, if it has one. An image is the same in every frame, so their weights add up.
func (w params) convolution(name string, out int, patch extent, bias bool, frames ...int) linear {
	kernel := w.take(name+".weight", slices.Concat([]int{out, channels}, frames, []int{patch.height, patch.width})...)
	l := linear{in: patch.area() * channels, out: out}
	l.weight = make([]float32, l.out*l.in)
	perChannel := kernel.Len() / (out * channels)
	for i, weight := range kernel.values() {
		row, channel := i/perChannel/channels, i/perChannel%channels
		l.weight[row*l.in+i%patch.area()*channels+channel] += weight
	}
	if bias {
		l.bias = w.take(name+".bias", out).values()
	}
	return l
}

// embedPatches normalizes the pixels and projects each patch, giving [tiles * patches, width].
func (b *builder) embedPatches(p Pixels, patch extent, projection linear) value {
	x, grid := value(PixelValues), p.tile().over(patch)
	if grid.area() == 0 {
		fail(ErrUnsupported, "its image processor makes tiles of %dx%d pixels, which hold no patch", p.Width, p.Height)
	}
	if whole := (extent{grid.height * patch.height, grid.width * patch.width}); whole != p.tile() {
		x = b.op("Slice", x, b.ints(0, 0), b.ints(whole.height, whole.width), b.ints(1, 2))
	}
	x = b.reshape(b.blocks(x, grid, patch, channels), -1, projection.in)

	scale, shift := make([]float32, projection.in), make([]float32, projection.in)
	for i := range scale {
		c := i % channels
		scale[i], shift[i] = float32(p.Rescale/p.Std[c]), float32(-p.Mean[c]/p.Std[c])
	}
	x = b.op("Add", b.op("Mul", b.cast(x, b.float), b.vector(scale)), b.vector(shift))
	return b.unquantized().linear(x, projection)
}

// blocks reorders the cells of each tile, which hold depth values each, from line by line to block by block.
func (b *builder) blocks(x value, grid, block extent, depth int) value {
	return b.op("Transpose", b.reshape(x, -1, block.height, grid.width, block.width*depth), attr{"perm", []int{0, 2, 1, 3}})
}
