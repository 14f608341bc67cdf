// What differs between a GPU and the stand-in driver, which compiles these files as C++ and checks
// every access through its own `load` and `store`.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

#ifndef MOTIONDECK_STANDIN
template <class T> __device__ __forceinline__ T load(u64 address) {
    return *reinterpret_cast<const T*>(address);
}
template <class T> __device__ __forceinline__ void store(u64 address, T value) {
    *reinterpret_cast<T*>(address) = value;
}
// Products that are rounded, and never fused with a sum that follows.
__device__ __forceinline__ float rounded_product(float a, float b) { return __fmul_rn(a, b); }
__device__ __forceinline__ double rounded_product(double a, double b) { return __dmul_rn(a, b); }
#else
template <class T> T rounded_product(T a, T b) {
    volatile T product = a * b;
    return product;
}
#endif

#define INLINE static __device__ __forceinline__
