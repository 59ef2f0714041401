import Foundation

public enum MLMultiArrayDataType: Int, Sendable {
    case double = 0x10040
    case float32 = 0x10020
    case float16 = 0x10010
    case int32 = 0x20020
    case int8 = 0x20008

    public static var float: MLMultiArrayDataType { .float32 }
    public static var float64: MLMultiArrayDataType { .double }

    var bytes: Int { (rawValue & 0xff) / 8 }
}

/// The strides of a dense array whose last axis is contiguous.
func denseStrides(_ shape: [Int]) -> [Int] {
    shape.indices.map { shape[($0 + 1)...].reduce(1, *) }
}

func linearOffset(of indices: [Int], shape: [Int], strides: [Int]) -> Int {
    precondition(
        indices.count == shape.count && zip(indices, shape).allSatisfy { (0..<$1).contains($0) },
        "The index \(indices) is outside the shape \(shape)")
    return zip(indices, strides).reduce(0) { $0 + $1.0 * $1.1 }
}

open class MLMultiArray: NSObject {
    public let dataPointer: UnsafeMutableRawPointer
    public let dataType: MLMultiArrayDataType
    public let count: Int
    public var shape: [NSNumber] { sizes.map(NSNumber.init(value:)) }
    public var strides: [NSNumber] { steps.map(NSNumber.init(value:)) }

    let sizes: [Int]
    let steps: [Int]
    let isDense: Bool
    private let deallocator: ((UnsafeMutableRawPointer) -> Void)?

    /// Without `data` the array owns its memory, which starts as zeros. Apple's does not promise that.
    init(
        sizes: [Int], dataType: MLMultiArrayDataType, steps: [Int]? = nil, data: UnsafeMutableRawPointer? = nil,
        deallocator: ((UnsafeMutableRawPointer) -> Void)? = nil
    ) {
        self.sizes = sizes
        self.dataType = dataType
        self.steps = steps ?? denseStrides(sizes)
        count = sizes.reduce(1, *)
        isDense = self.steps == denseStrides(sizes)
        guard let memory = data ?? calloc(max(1, Self.span(sizes, self.steps)), dataType.bytes) else {
            fatalError("There is no memory for an array of the shape \(sizes)")
        }
        dataPointer = memory
        self.deallocator = data == nil ? { free($0) } : deallocator
    }

    deinit { deallocator?(dataPointer) }

    public convenience init(shape: [NSNumber], dataType: MLMultiArrayDataType) throws {
        self.init(sizes: try Self.checked(shape), dataType: dataType)
    }

    public convenience init(shape: [Int], dataType: MLMultiArrayDataType, strides: [Int]) {
        precondition(shape.count == strides.count, "The shape and the strides differ in length")
        self.init(sizes: shape, dataType: dataType, steps: strides)
    }

    public convenience init(
        dataPointer: UnsafeMutableRawPointer, shape: [NSNumber], dataType: MLMultiArrayDataType, strides: [NSNumber],
        deallocator: ((UnsafeMutableRawPointer) -> Void)? = nil
    ) throws {
        guard shape.count == strides.count else {
            throw MLModelError(.generic, "The shape and the strides differ in length")
        }
        self.init(
            sizes: try Self.checked(shape), dataType: dataType, steps: strides.map(\.intValue), data: dataPointer,
            deallocator: deallocator)
    }

    public convenience init<C: Collection>(_ data: C) throws where C.Element: FixedWidthInteger {
        self.init(MLShapedArray(scalars: data.map { Int32($0) }, shape: [data.count]))
    }

    public convenience init<C: Collection>(_ data: C) throws where C.Element == Float {
        self.init(MLShapedArray(scalars: data, shape: [data.count]))
    }

    public convenience init<C: Collection>(_ data: C) throws where C.Element == Double {
        self.init(MLShapedArray(scalars: data, shape: [data.count]))
    }

    public convenience init<Scalar>(_ shapedArray: MLShapedArray<Scalar>) {
        self.init(sizes: shapedArray.shape, dataType: Scalar.multiArrayDataType)
        shapedArray.scalars.withUnsafeBytes {
            UnsafeMutableRawBufferPointer(start: dataPointer, count: bytes).copyMemory(from: $0)
        }
    }

    public subscript(idx: Int) -> NSNumber {
        get { number(at: offset(of: idx)) }
        set { store(newValue.doubleValue, at: offset(of: idx)) }
    }

    public subscript(key: [NSNumber]) -> NSNumber {
        get { number(at: linearOffset(of: key.map(\.intValue), shape: sizes, strides: steps)) }
        set { store(newValue.doubleValue, at: linearOffset(of: key.map(\.intValue), shape: sizes, strides: steps)) }
    }

    public func withUnsafeBytes<R>(_ body: (UnsafeRawBufferPointer) throws -> R) rethrows -> R {
        try withUnsafeMutableBytes { bytes, _ in try body(UnsafeRawBufferPointer(bytes)) }
    }

    public func withUnsafeMutableBytes<R>(_ body: (UnsafeMutableRawBufferPointer, [Int]) throws -> R) rethrows -> R {
        try withExtendedLifetime(self) { try body(.init(start: dataPointer, count: bytes), steps) }
    }

    public func withUnsafeBufferPointer<S: MLShapedArrayScalar, R>(
        ofType type: S.Type, _ body: (UnsafeBufferPointer<S>) throws -> R
    ) rethrows -> R {
        try withUnsafeMutableBufferPointer(ofType: type) { buffer, _ in try body(UnsafeBufferPointer(buffer)) }
    }

    public func withUnsafeMutableBufferPointer<S: MLShapedArrayScalar, R>(
        ofType type: S.Type, _ body: (UnsafeMutableBufferPointer<S>, [Int]) throws -> R
    ) rethrows -> R {
        precondition(S.multiArrayDataType == dataType, "An array of \(dataType) cannot be read as \(type)")
        return try withUnsafeMutableBytes { try body($0.assumingMemoryBound(to: S.self), $1) }
    }

    /// Converts the elements where the types or the strides differ.
    public func transfer(to destinationMultiArray: MLMultiArray) {
        let other = destinationMultiArray
        precondition(sizes == other.sizes, "The shapes \(sizes) and \(other.sizes) differ")
        if isDense && other.isDense && dataType == other.dataType {
            other.dataPointer.copyMemory(from: dataPointer, byteCount: bytes)
        } else {
            for index in 0..<count { other.store(load(at: offset(of: index)), at: other.offset(of: index)) }
        }
    }

    /// This array, if it is dense and of that type, and else a copy that is.
    func dense(as type: MLMultiArrayDataType) -> MLMultiArray {
        if isDense && dataType == type { return self }
        let copy = MLMultiArray(sizes: sizes, dataType: type)
        transfer(to: copy)
        return copy
    }

    private var bytes: Int { Self.span(sizes, steps) * dataType.bytes }

    private static func span(_ sizes: [Int], _ steps: [Int]) -> Int {
        sizes.contains(0) ? 0 : zip(sizes, steps).reduce(1) { $0 + ($1.0 - 1) * $1.1 }
    }

    private static func checked(_ shape: [NSNumber]) throws -> [Int] {
        let sizes = shape.map(\.intValue)
        guard sizes.allSatisfy({ $0 >= 0 }), sizes.reduce(1.0, { $0 * Double($1) }) < 0x1p40 else {
            throw MLModelError(.generic, "No array can have the shape \(sizes)")
        }
        return sizes
    }

    private func offset(of index: Int) -> Int {
        precondition(index >= 0 && index < count, "The index \(index) is outside an array of \(count) elements")
        if isDense { return index }
        return zip(zip(denseStrides(sizes), sizes), steps).reduce(0) { $0 + index / $1.0.0 % $1.0.1 * $1.1 }
    }

    private func number(at offset: Int) -> NSNumber {
        switch dataType {
        case .double: NSNumber(value: load(at: offset))
        case .float32, .float16: NSNumber(value: Float(load(at: offset)))
        case .int32, .int8: NSNumber(value: Int32(load(at: offset)))
        }
    }

    private func load(at offset: Int) -> Double {
        switch dataType {
        case .double: dataPointer.assumingMemoryBound(to: Double.self)[offset]
        case .float32: Double(dataPointer.assumingMemoryBound(to: Float.self)[offset])
        case .float16: Double(dataPointer.assumingMemoryBound(to: Float16.self)[offset])
        case .int32: Double(dataPointer.assumingMemoryBound(to: Int32.self)[offset])
        case .int8: Double(dataPointer.assumingMemoryBound(to: Int8.self)[offset])
        }
    }

    private func store(_ value: Double, at offset: Int) {
        switch dataType {
        case .double: dataPointer.assumingMemoryBound(to: Double.self)[offset] = value
        case .float32: dataPointer.assumingMemoryBound(to: Float.self)[offset] = Float(value)
        case .float16: dataPointer.assumingMemoryBound(to: Float16.self)[offset] = Float16(Float(value))
        case .int32: dataPointer.assumingMemoryBound(to: Int32.self)[offset] = NSNumber(value: value).int32Value
        case .int8: dataPointer.assumingMemoryBound(to: Int8.self)[offset] = NSNumber(value: value).int8Value
        }
    }
}
