// A wrong edit fails the pass at the op. --err makes the one that each function is named for.
// RUN: %cc-plugin %S/Inputs/passes.c -o %t.so
// RUN: ampc opt %s --load-pass %t.so --err --split-input-file --verify-diagnostics

func.func @other_dtype(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{--err would break the IR: a value of f32[4] cannot be replaced by one of f16[4]; cast it back}}
  %y = "amp.exp"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @other_shape(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{a value of f32[4] cannot be replaced by one of f32[]}}
  %y = "amp.exp"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @cycle(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{'amp.exp' cannot use its own result}}
  %y = "amp.exp"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @null_operand(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{operand 1 of a new 'amp.add' is NULL}}
  %y = "amp.exp"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @no_such_operand(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{'amp.exp' has no operand 3}}
  %y = "amp.exp"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @no_such_op(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{there is no op 'amp.add'}}
  %y = "amp.exp"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @no_such_dtype(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{it casts to 0, which is no type}}
  %y = "amp.exp"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @too_many_operands(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{'amp.exp' takes 1 operand, not 2}}
  %y = "amp.exp"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @disagreeing_operands(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{'amp.matmul' needs operands of one type, not f32 and f16}}
  %y = "amp.exp"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @region(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{'amp.scan' cannot be built}}
  %y = "amp.exp"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @bad_attribute(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{'amp.sum' has no attribute 'axis'; it takes dims}}
  %y = "amp.exp"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @bad_dimension(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{'amp.sum' has no dimension 3 in a tensor of rank 1}}
  %y = "amp.exp"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @bad_syntax(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{in the attributes of a new 'amp.sum': expected attribute value}}
  %y = "amp.exp"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @no_shape(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{'amp.reshape' needs the attribute 'shape'}}
  %y = "amp.exp"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @no_dtype(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{'amp.cast' needs the attribute 'dtype'}}
  %y = "amp.exp"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @later_value(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{the replacement is not defined until the 'amp.neg' at}}
  %y = "amp.exp"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  %z = "amp.neg"(%y) : (tensor<4xf32>) -> tensor<4xf32>
  return %z : tensor<4xf32>
}

// -----

func.func @keep(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = "amp.exp"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}
func.func @use_kept(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{the replacement is of another function}}
  %y = "amp.exp"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

// expected-error @below {{it replaces a value that is no result of the function's own ops}}
func.func @replace_argument(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = "amp.exp"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

// expected-error @below {{it names an op that is NULL}}
func.func @null_op(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = "amp.exp"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @own_failure(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{--err: cannot handle exp}}
  %y = "amp.exp"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @undecided() {
  // expected-error @below {{leaves types undecided: run --autocast before --err}}
  "amp.autocast"() ({
    "amp.yield"() : () -> ()
  }) : () -> ()
  return
}
