// A few characters that would have MLIR's parser allocate gigabytes.
// RUN: %each-fails %s | FileCheck %s

// CHECK: <stdin>:[[@LINE+1]]:28: error: no op before this defines the result %x#999999999
func.func @f() { "amp.neg"(%x#999999999) : (i64) -> i64 }

// CHECK: <stdin>:[[@LINE+1]]:18: error: the op cannot have this many results
func.func @f() { %x:999999999 = "amp.autocast"() ({ "amp.yield"(%x#999999998) : (i64) -> () }) }

// CHECK: <stdin>:[[@LINE+1]]:10: error: unsupported type: an integer has at most 64 bits
#a = 1 : i16777215

// CHECK: <stdin>:[[@LINE+1]]:11: error: unsupported type or attribute 'dense<...>'
#a = dense<1> : tensor<99999999999xi64>

// CHECK: <stdin>:[[@LINE+1]]:1: error: the IR has no resources
{-# dialect_resources: { builtin: { a: "0x0000004000" } } #-}
