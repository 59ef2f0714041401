public protocol MLShapedArrayScalar {
    static var multiArrayDataType: MLMultiArrayDataType { get }
}

extension Double: MLShapedArrayScalar {
    public static var multiArrayDataType: MLMultiArrayDataType { .double }
}

extension Float: MLShapedArrayScalar {
    public static var multiArrayDataType: MLMultiArrayDataType { .float32 }
}

extension Float16: MLShapedArrayScalar {
    public static var multiArrayDataType: MLMultiArrayDataType { .float16 }
}

extension Int32: MLShapedArrayScalar {
    public static var multiArrayDataType: MLMultiArrayDataType { .int32 }
}

extension Int8: MLShapedArrayScalar {
    public static var multiArrayDataType: MLMultiArrayDataType { .int8 }
}

/// A slice is a copy here, so one type serves for both.
public typealias MLShapedArraySlice = MLShapedArray

public struct MLShapedArray<Scalar: MLShapedArrayScalar> {
    public let shape: [Int]
    public var scalars: [Scalar] {
        didSet { precondition(scalars.count == scalarCount, "\(scalars.count) scalars do not fill the shape \(shape)") }
    }

    public var strides: [Int] { denseStrides(shape) }
    public var scalarCount: Int { shape.reduce(1, *) }
    public var count: Int { shape.first ?? 0 }
    public var isScalar: Bool { shape.isEmpty }
    public var scalar: Scalar? { isScalar ? scalars[0] : nil }

    public init<S: Sequence>(scalars: S, shape: [Int]) where S.Element == Scalar {
        self.shape = shape
        self.scalars = Array(scalars.prefix(shape.reduce(1, *)))
        precondition(self.scalars.count == scalarCount, "\(self.scalars.count) scalars do not fill the shape \(shape)")
    }

    public init(repeating value: Scalar, shape: [Int]) {
        self.shape = shape
        scalars = Array(repeating: value, count: shape.reduce(1, *))
    }

    public init(scalar: Scalar) { self.init(repeating: scalar, shape: []) }

    public init(_ multiArray: MLMultiArray) {
        precondition(multiArray.dataType == Scalar.multiArrayDataType, "The array holds \(multiArray.dataType)")
        self.init(converting: multiArray)
    }

    public init(converting multiArray: MLMultiArray) {
        shape = multiArray.sizes
        scalars = multiArray.dense(as: Scalar.multiArrayDataType).withUnsafeBufferPointer(ofType: Scalar.self) {
            Array($0)
        }
    }

    public init<Other>(converting source: MLShapedArray<Other>) { self.init(converting: MLMultiArray(source)) }

    public subscript<C: Collection>(scalarAt indices: C) -> Scalar where C.Element == Int {
        get { scalars[linearOffset(of: Array(indices), shape: shape, strides: strides)] }
        set { scalars[linearOffset(of: Array(indices), shape: shape, strides: strides)] = newValue }
    }

    public subscript(scalarAt indices: Int...) -> Scalar {
        get { self[scalarAt: indices] }
        set { self[scalarAt: indices] = newValue }
    }

    /// Fixes the leading axes.
    public subscript(indices: Int...) -> MLShapedArraySlice<Scalar> {
        let start = linearOffset(of: indices, shape: Array(shape.prefix(indices.count)), strides: strides)
        return MLShapedArray(scalars: scalars[start...], shape: Array(shape.dropFirst(indices.count)))
    }

    public func reshaped(to newShape: [Int]) -> MLShapedArray<Scalar> {
        precondition(newShape.reduce(1, *) == scalarCount, "The shape \(shape) cannot become \(newShape)")
        return MLShapedArray(scalars: scalars, shape: newShape)
    }

    public func withUnsafeShapedBufferPointer<R>(
        _ body: (UnsafeBufferPointer<Scalar>, [Int], [Int]) throws -> R
    ) rethrows -> R {
        try scalars.withUnsafeBufferPointer { try body($0, shape, strides) }
    }

    public mutating func withUnsafeMutableShapedBufferPointer<R>(
        _ body: (inout UnsafeMutableBufferPointer<Scalar>, [Int], [Int]) throws -> R
    ) rethrows -> R {
        try scalars.withUnsafeMutableBufferPointer { [shape, strides] in try body(&$0, shape, strides) }
    }
}

extension MLShapedArray: Equatable where Scalar: Equatable {}
extension MLShapedArray: Sendable where Scalar: Sendable {}
