// The tiles of product.c, for one instruction set.

// timesSigmoid is x / (1 + e^-z).
INLINE vec NAME(timesSigmoid)(const vec x, const vec z) {
  return x / (1.f + NAME(twoTo)(NAME(lesser)(NAME(all)(60), NAME(greater)(NAME(all)(-60), z * -1.44269504f))));
}

// gelu fits the logarithm of the normal distribution's tail, which leaves an error under 2e-7.
INLINE vec NAME(gelu)(const vec x) {
  const vec a = NAME(lesser)(NAME(all)(6), (vec)((bits)x & INT32_MAX));
  const vec high = -0.0532483198f + a * (0.00798222152f + a * (-0.000740980108f + a * 3.00243013e-05f));
  return NAME(greater)((vec){0}, x) - a * NAME(twoTo)(-0.999998817f + a * (-1.15115303f + a * (-0.45890453f + a * high)));
}

#define EACH UNROLL for (int w = 0; w < wide; w++)

// finishRow is finishSums for some vectors of one row, which hide each other's latency. count is a vector's real columns.
INLINE void NAME(finishRow)(const layer *l, const tile *t, const float *sums, const size_t row, const size_t column, const int wide, const int count) {
#define READ(from) NAME(load)((from) + w * LANES, count, 0)
  const size_t at = row * l->columns + column;
  vec y[WIDE];
  EACH y[w] = READ(sums);
  if (l->scales) {
    const float step = l->ranges[2 * row], lowest = l->ranges[2 * row + 1];
    EACH y[w] = __builtin_convertvector((bits)y[w], vec) * step * READ(l->scales + column);
    if (t->first) EACH y[w] += lowest * READ(l->scales + l->columns + column);
  }
  if (!t->first) EACH y[w] += READ(l->y + at);
  if (t->last) {
    if (l->bias) EACH y[w] += READ(l->bias + column);
    if (l->activation == relu) EACH y[w] = NAME(greater)((vec){0}, y[w]);
    if (l->activation == gelu) EACH y[w] = NAME(gelu)(y[w]);
    if (l->activation > gelu) {
      const float *gate = sigmoidGates[l->activation];
      EACH y[w] = NAME(timesSigmoid)(y[w], y[w] * (gate[0] + gate[1] * y[w] * y[w]));
    }
    if (l->times) EACH y[w] *= READ(l->times + at);
    if (l->plus) EACH y[w] += READ(l->plus + at);
  }
  float *const result = l->y + at;
  EACH NAME(store)(result + w * LANES, count, y[w]);
}

// finishSums adds a chunk's sums to y, and after the last chunk does the rest of the layer.
TARGET static void NAME(finishSums)(const layer *l, const tile *t, const float *sums, const size_t stride) {
  const int whole = t->columns / PANEL * PANEL;
  for (size_t r = 0; r < t->rows; r++)
    for (int c = 0; c < whole; c += PANEL) NAME(finishRow)(l, t, sums + r * stride + c, t->row + r, t->column + c, WIDE, LANES);
  for (int c = whole; c < t->columns; c += LANES)
    for (size_t r = 0; r < t->rows; r++) NAME(finishRow)(l, t, sums + r * stride + c, t->row + r, t->column + c, 1, t->columns - c);
}

// A tile takes nearly all of AVX2's 16 registers. Left to choose the instructions and their order, GCC spills some of its sums.
#if LANES == 8
INLINE vec NAME(multiplyAdd)(vec sum, const vec a, const vec b) {
  __asm__ volatile("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
  return sum;
}
#else
INLINE vec NAME(multiplyAdd)(const vec sum, const vec a, const vec b) { return sum + a * b; }
#endif

INLINE void NAME(addProducts)(const int rows, vec sums[][WIDE], const float *const *x, const int word, const int32_t *weights) {
  UNROLL for (int r = 0; r < rows; r++)
    UNROLL for (int w = 0; w < WIDE; w++) sums[r][w] = NAME(multiplyAdd)(sums[r][w], ((const vec *)weights)[w], NAME(all)(x[r][word]));
}

INLINE void NAME(floatSums)(const int rows, const tile *t, const int column, float *result) {
  const int32_t *weights = t->weights + column * t->panelDepth, *const end = weights + t->depth * PANEL;
  const char *ahead = t->ahead + t->pace * t->depth * column / GROUP;
  const size_t pace = t->pace * PANEL / GROUP;
  const float *x[FLOAT_ROWS];
  vec sums[FLOAT_ROWS][WIDE];
  UNROLL for (int r = 0; r < rows; r++) {
    x[r] = (const float *)t->x + r * t->xStride;
    UNROLL for (int w = 0; w < WIDE; w++) sums[r][w] = (vec){0};
  }
  for (; weights + RUN * PANEL <= end; weights += RUN * PANEL) {
    UNROLL for (int word = 0; word < RUN; word++, ahead += pace) {
      __builtin_prefetch(ahead, 0, 2);
      NAME(addProducts)(rows, sums, x, word, weights + word * PANEL);
    }
    UNROLL for (int r = 0; r < rows; r++) x[r] += RUN;
  }
  for (int word = 0; weights < end; weights += PANEL, word++) NAME(addProducts)(rows, sums, x, word, weights);
  UNROLL for (int r = 0; r < rows; r++)
    UNROLL for (int w = 0; w < WIDE; w++) *(vec *)(result + r * GROUP + column + w * LANES) = sums[r][w];
}

// dot adds up the products of two words of x, a and a2, with two of each column. x86 adds four of them in 16 bits, which
// the weights' scales leave room for.
#ifdef X86
INLINE bits NAME(dot)(const int32_t a, const int32_t a2, const bits b, const bits b2) {
  typedef __typeof__(X86(set1_epi32)(0)) whole;
  const whole halves = X86(add_epi16)(X86(maddubs_epi16)(X86(set1_epi32)(a), (whole)b), X86(maddubs_epi16)(X86(set1_epi32)(a2), (whole)b2));
  return (bits)X86(madd_epi16)(halves, X86(set1_epi16)(1));
}
#else
INLINE bits NAME(dot)(const int32_t a, const int32_t a2, const bits b, const bits b2) {
  bits sum = {0};
  UNROLL for (int shift = 0; shift < 32; shift += 8) sum += (a >> shift & 255) * (b << (24 - shift) >> 24) + (a2 >> shift & 255) * (b2 << (24 - shift) >> 24);
  return sum;
}
#endif

INLINE void NAME(int8Sums)(const int rows, const tile *t, const int column, float *result) {
  const int32_t *x = t->x, *const end = x + t->depth, *weights = t->weights + column * t->panelDepth;
  const char *ahead = t->ahead + t->pace * t->depth * column / GROUP;
  const size_t xStride = t->xStride, pace = t->pace * 2 * PANEL / GROUP;
  bits sums[INT8_ROWS][WIDE];
  UNROLL for (int r = 0; r < rows; r++)
    UNROLL for (int w = 0; w < WIDE; w++) sums[r][w] = (bits){0};
  for (; x < end; x += 2, weights += 2 * PANEL, ahead += pace) {
    __builtin_prefetch(ahead, 0, 2), __builtin_prefetch(ahead + pace / 2, 0, 2);
    UNROLL for (int r = 0; r < rows; r++)
      UNROLL for (int w = 0; w < WIDE; w++) sums[r][w] += NAME(dot)(x[r * xStride], x[r * xStride + 1], ((const bits *)weights)[w], ((const bits *)weights)[WIDE + w]);
  }
  UNROLL for (int r = 0; r < rows; r++)
    UNROLL for (int w = 0; w < WIDE; w++) *(bits *)(result + r * GROUP + column + w * LANES) = sums[r][w];
}

// fetchResults asks for a tile's part of y, which arrives while its sums are made.
INLINE void NAME(fetchResults)(const layer *l, const tile *t) {
  for (size_t r = 0; r < t->rows; r++)
    UNROLL for (int c = 0; c < GROUP; c += 16) __builtin_prefetch(l->y + (t->row + r) * l->columns + t->column + c, 1, 2);
}

// Each number of rows has code of its own, so that the sums stay in registers.
TARGET static void NAME(floatTile)(const layer *l, const tile *t) {
  float sums[FLOAT_ROWS * GROUP] __attribute__((aligned(64)));
  NAME(fetchResults)(l, t);
  for (int column = 0; column < t->columns; column += PANEL) switch (t->rows) {
    case 1: NAME(floatSums)(1, t, column, sums); break;
    case 2: NAME(floatSums)(2, t, column, sums); break;
    case 3: NAME(floatSums)(3, t, column, sums); break;
    case 4: NAME(floatSums)(4, t, column, sums); break;
    case 5: NAME(floatSums)(5, t, column, sums); break;
    default: NAME(floatSums)(FLOAT_ROWS, t, column, sums);
    }
  NAME(finishSums)(l, t, sums, GROUP);
}

TARGET static void NAME(int8Tile)(const layer *l, const tile *t) {
  float sums[INT8_ROWS * GROUP] __attribute__((aligned(64)));
  NAME(fetchResults)(l, t);
  for (int column = 0; column < t->columns; column += PANEL) switch (t->rows) {
    case 1: NAME(int8Sums)(1, t, column, sums); break;
    case 2: NAME(int8Sums)(2, t, column, sums); break;
    case 3: NAME(int8Sums)(3, t, column, sums); break;
    default: NAME(int8Sums)(INT8_ROWS, t, column, sums);
    }
  NAME(finishSums)(l, t, sums, GROUP);
}

// roundToBF16 takes the nearest, and of two the even one.
TARGET static void NAME(roundToBF16)(const float *x, const ptrdiff_t count, uint16_t *rounded) {
  typedef uint16_t halves __attribute__((vector_size(2 * LANES)));
  for (ptrdiff_t i = 0; i < count; i += LANES) {
    const bits whole = (bits)NAME(load)(x + i, count - i, 0);
    const halves half = __builtin_convertvector((whole + 0x7fff + (whole >> 16 & 1)) >> 16, halves);
    memcpy(rounded + i, &half, sizeof half); // a block's room is whole vectors
  }
}
