// PASSES: mask-writebacks

tw.kernel @kept(%x: !tw.buffer<i32>, %i: i32, %new: i32, %m: i1, %keep: i1) {
  %old = tw.load(%x, %i, %m, %i) : i32
  %value = tw.apply select(%keep, %new, %old) : i32
  tw.store(%x, %i, %m, %value)
  tw.yield
}
// CHECK-LABEL: @kept
// CHECK: %[[MASK:.*]] = tw.apply and(%m, %keep)
// CHECK-NEXT: tw.store(%x, %i, %[[MASK]], %new)

// A store in between may have changed the element, so writing the old value back does something.
tw.kernel @overwritten(%x: !tw.buffer<i32>, %i: i32, %new: i32, %m: i1, %keep: i1) {
  %old = tw.load(%x, %i, %m, %i) : i32
  tw.store(%x, %new, %m, %new)
  %value = tw.apply select(%keep, %new, %old) : i32
  tw.store(%x, %i, %m, %value)
  tw.yield
}
// CHECK-LABEL: @overwritten
// CHECK: tw.store(%x, %i, %m, %value)
