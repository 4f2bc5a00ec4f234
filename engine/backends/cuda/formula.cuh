// What all the kernels of formulas.py share. It includes nothing, so no CUDA toolkit is needed.

struct Half {
  unsigned short bits;
  Half() = default;
  __device__ explicit Half(float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
  __device__ operator float() const {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
  }
};

struct BFloat16 {
  unsigned short bits;
  BFloat16() = default;
  __device__ explicit BFloat16(float x) {
    unsigned wide = __float_as_uint(x);
    bits = x != x ? 0x7fc0 : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;  // ties go to even
  }
  __device__ operator float() const { return __uint_as_float(unsigned(bits) << 16); }
};

// Neighbouring elements, moved by one instruction. A single one serves every lane.
template <typename T, int COUNT> struct alignas(COUNT * sizeof(T)) Lanes {
  T items[COUNT];
  __device__ T& operator[](int lane) { return items[lane % COUNT]; }
};

// The kernel's one argument, which sweeps.py fills.
template <typename Index, int RANK, int TENSORS> struct Sweep {
  long long addresses[TENSORS], threads, sizes[RANK], strides[TENSORS][RANK];

  struct Place {
    long long addresses[TENSORS];
    Index offsets[TENSORS];
    template <typename T, int COUNT> __device__ Lanes<T, COUNT>& lanes(int tensor) {
      return *(Lanes<T, COUNT>*)((T*)addresses[tensor] + offsets[tensor]);
    }
  };

  // Where this thread works in each tensor, unless it is one too many.
  __device__ bool find(Place& place) const {
    Index rest = Index(blockIdx.x) * blockDim.x + threadIdx.x;
    if (rest >= threads) return false;
#pragma unroll
    for (int tensor = 0; tensor < TENSORS; tensor++) {
      place.addresses[tensor] = addresses[tensor];
      place.offsets[tensor] = 0;
    }
#pragma unroll
    for (int axis = RANK - 1; axis >= 0; axis--) {
      Index position = axis ? rest % Index(sizes[axis]) : rest;
      rest /= Index(sizes[axis]);
#pragma unroll
      for (int tensor = 0; tensor < TENSORS; tensor++)
        place.offsets[tensor] += position * Index(strides[tensor][axis]);
    }
    return true;
  }
};
