// A tile kernel that says nothing of any machine. The compiler chooses the three symbolic tile sizes.
func.func @matmul(%a: memref<256x512xbf16>, %b: memref<512x384xbf16>, %c: memref<256x384xf32>) {
  %c0 = arith.constant 0 : index
  %c256 = arith.constant 256 : index
  %c384 = arith.constant 384 : index
  %c512 = arith.constant 512 : index
  %zero = arith.constant 0.0 : f32
  %tm = "loom.sym"() {symbol_ref = @tile_m, upper_bound = 256 : index} : () -> index
  %tn = "loom.sym"() {symbol_ref = @tile_n, upper_bound = 384 : index} : () -> index
  %tk = "loom.sym"() {symbol_ref = @tile_k, upper_bound = 512 : index} : () -> index
  %rows = arith.ceildivui %c256, %tm : index
  %columns = arith.ceildivui %c384, %tn : index
  affine.parallel (%x, %y) = (0, 0) to (symbol(%rows), symbol(%columns)) {
    %m = arith.muli %x, %tm : index
    %n = arith.muli %y, %tn : index
    %blank = tensor.empty(%tm, %tn) : tensor<?x?xf32>
    %zeros = linalg.fill ins(%zero : f32) outs(%blank : tensor<?x?xf32>) -> tensor<?x?xf32>
    %product = scf.for %k = %c0 to %c512 step %tk iter_args(%sum = %zeros) -> (tensor<?x?xf32>) {
      %a_view = memref.subview %a[%m, %k] [%tm, %tk] [1, 1]
          : memref<256x512xbf16> to memref<?x?xbf16, strided<[512, 1], offset: ?>>
      %b_view = memref.subview %b[%k, %n] [%tk, %tn] [1, 1]
          : memref<512x384xbf16> to memref<?x?xbf16, strided<[384, 1], offset: ?>>
      %a_tile = bufferization.to_tensor %a_view : memref<?x?xbf16, strided<[512, 1], offset: ?>> to tensor<?x?xbf16>
      %b_tile = bufferization.to_tensor %b_view : memref<?x?xbf16, strided<[384, 1], offset: ?>> to tensor<?x?xbf16>
      %next = linalg.matmul ins(%a_tile, %b_tile : tensor<?x?xbf16>, tensor<?x?xbf16>)
          outs(%sum : tensor<?x?xf32>) -> tensor<?x?xf32>
      scf.yield %next : tensor<?x?xf32>
    }
    %c_view = memref.subview %c[%m, %n] [%tm, %tn] [1, 1]
        : memref<256x384xf32> to memref<?x?xf32, strided<[384, 1], offset: ?>>
    bufferization.materialize_in_destination %product in writable %c_view
        : (tensor<?x?xf32>, memref<?x?xf32, strided<[384, 1], offset: ?>>) -> ()
  }
  return
}
