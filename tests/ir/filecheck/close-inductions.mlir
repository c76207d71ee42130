// PASSES: close-inductions,cse,dce

tw.kernel @nested(%x: !tw.buffer<i64>, %n: i64, %stride: i64) {
  %zero = tw.constant 0 : i64
  %one = tw.constant 1 : i64
  %true = tw.constant 1 : i1
  %end = tw.for(%zero, %n, %one, %zero) : i64 (%i: i64, %row: i64) {
    %next = tw.for(%zero, %n, %one, %row) : i64 (%j: i64, %place: i64) {
      tw.store(%x, %place, %true, %j)
      %moved = tw.apply add(%stride, %place) : i64
      tw.yield(%moved)
    }
    tw.yield(%next)
  }
  tw.yield
}
// CHECK-LABEL: @nested
// CHECK:      %[[TRIPS:.*]] = tw.apply max(%n, %zero)
// CHECK-NEXT: %[[PITCH:.*]] = tw.apply mul(%[[TRIPS]], %stride)
// CHECK-NEXT: tw.for(%zero, %n, %one) (%i: i64) {
// CHECK-NEXT:   %[[ROW:.*]] = tw.apply mul(%i, %[[PITCH]])
// CHECK-NEXT:   tw.for(%zero, %n, %one) (%j: i64) {
// CHECK-NEXT:     %[[COLUMN:.*]] = tw.apply mul(%j, %stride)
// CHECK-NEXT:     %[[PLACE:.*]] = tw.apply add(%[[ROW]], %[[COLUMN]])
// CHECK-NEXT:     tw.store(%x, %[[PLACE]], %true, %j)

// A float's sum rounds at every step, and the counter is not invariant.
tw.kernel @left_alone(%x: !tw.buffer<f32>, %n: i32, %h: f32) {
  %one = tw.constant 1 : i32
  %true = tw.constant 1 : i1
  %a, %b = tw.for(%one, %n, %one, %h, %one) : f32, i32 (%i: i32, %time: f32, %triangle: i32) {
    %later = tw.apply add(%time, %h) : f32
    %larger = tw.apply add(%triangle, %i) : i32
    tw.yield(%later, %larger)
  }
  tw.store(%x, %b, %true, %a)
  tw.yield
}
// CHECK-LABEL: @left_alone
// CHECK: tw.yield(%later, %larger)
