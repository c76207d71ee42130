// PASSES: cse

tw.kernel @scopes(%x: !tw.buffer<f32>, %i: i32, %c: i1) {
  %zero = tw.constant 0.0 : f32
  %again = tw.constant 0.0 : f32
  %negative = tw.constant -0.0 : f32
  tw.if(%c) {
    %inner = tw.constant 0.0 : f32
    %square = tw.apply mul(%i, %i) : i32
    tw.store(%x, %square, %c, %inner)
    tw.yield
  } {
    tw.yield
  }
  %outer = tw.apply mul(%i, %i) : i32
  %first = tw.load(%x, %outer, %c, %zero) : f32
  %second = tw.load(%x, %outer, %c, %again) : f32
  tw.yield
}
// CHECK-LABEL: @scopes
// CHECK-NEXT: %zero =
// CHECK-NEXT: %negative = tw.constant -0.0
// CHECK-NEXT: tw.if
// CHECK-NEXT:   %square =
// CHECK-NEXT:   tw.store(%x, %square, %c, %zero)
// CHECK:      %outer =
// CHECK-NEXT: %first = tw.load(%x, %outer, %c, %zero)
// CHECK-NEXT: %second = tw.load(%x, %outer, %c, %zero)

tw.kernel @combiners() {
  %v = tw.iota : tensor<4xi32>
  %left = tw.reduce(%v) axis=0 : i32 (%a: i32, %b: i32) { tw.yield(%a) }
  %same = tw.reduce(%v) axis=0 : i32 (%a: i32, %b: i32) { tw.yield(%a) }
  %right = tw.reduce(%v) axis=0 : i32 (%a: i32, %b: i32) { tw.yield(%b) }
  tw.print(%left, %same, %right) hex=false text="ends"
  tw.yield
}
// CHECK: tw.print(%left, %left, %right)
