// PASSES: dce

tw.kernel @dead(%x: !tw.buffer<i32>, %n: i32, %c: i1) {
  %unread = tw.load(%x, %n, %c, %n) : i32
  %ticket = tw.atomic add(%x, %n, %c, %n) : i32
  %power, %sum = tw.for(%n, %n, %n, %unread, %n) : i32, i32 (%i: i32, %p: i32, %s: i32) {
    %squared = tw.apply mul(%p, %p) : i32
    %more = tw.apply add(%s, %i) : i32
    tw.yield(%squared, %more)
  }
  %unused, %used = tw.if(%c) : i32, i32 { tw.yield(%power, %sum) } { tw.yield(%n, %n) }
  tw.store(%x, %n, %c, %used)
  tw.yield
}
// CHECK-LABEL: @dead
// CHECK-NEXT: tw.atomic add
// CHECK-NEXT: %sum = tw.for(%n, %n, %n, %n) : i32 (%i: i32, %s: i32) {
// CHECK-NEXT:   %more =
// CHECK-NEXT:   tw.yield(%more)
// CHECK-NEXT: }
// CHECK-NEXT: %used = tw.if(%c) : i32 {
// CHECK-NEXT:   tw.yield(%sum)

// Waiting for a flag orders what follows, though the loop yields nothing that is used.
tw.kernel @wait(%flag: !tw.buffer<i1>, %n: i32, %c: i1) {
  %count = tw.while(%n) : i32 (%a: i32) {
    %busy = tw.load(%flag, %n, %c, %c) : i1
    tw.yield(%busy)
  } (%b: i32) {
    tw.yield(%b)
  }
  tw.yield
}
// CHECK-LABEL: @wait
// CHECK-NEXT: tw.while {
// CHECK-NEXT:   tw.load
