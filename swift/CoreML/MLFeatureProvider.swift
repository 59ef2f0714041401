import Foundation

public enum MLFeatureType: Int, Sendable {
    case invalid, int64, double, string, image, multiArray, dictionary, sequence, state
}

open class MLFeatureValue: NSObject {
    public let type: MLFeatureType
    private let content: Any?

    private init(_ type: MLFeatureType, _ content: Any?) {
        self.type = type
        self.content = content
    }

    public convenience init(multiArray value: MLMultiArray) { self.init(.multiArray, value) }
    public convenience init<Scalar>(shapedArray: MLShapedArray<Scalar>) { self.init(multiArray: .init(shapedArray)) }
    public convenience init(int64 value: Int64) { self.init(.int64, value) }
    public convenience init(double value: Double) { self.init(.double, value) }
    public convenience init(string value: String) { self.init(.string, value) }
    public convenience init(undefined type: MLFeatureType) { self.init(type, nil) }

    public var isUndefined: Bool { content == nil }
    public var multiArrayValue: MLMultiArray? { content as? MLMultiArray }
    public var int64Value: Int64 { content as? Int64 ?? 0 }
    public var doubleValue: Double { content as? Double ?? 0 }
    public var stringValue: String { content as? String ?? "" }

    public func shapedArrayValue<Scalar>(of type: Scalar.Type) -> MLShapedArray<Scalar>? {
        guard let array = multiArrayValue, array.dataType == Scalar.multiArrayDataType else { return nil }
        return MLShapedArray(array)
    }
}

public protocol MLFeatureProvider: AnyObject {
    var featureNames: Set<String> { get }
    func featureValue(for featureName: String) -> MLFeatureValue?
}

open class MLDictionaryFeatureProvider: NSObject, MLFeatureProvider {
    public let dictionary: [String: MLFeatureValue]

    public init(dictionary: [String: Any]) throws {
        self.dictionary = try dictionary.mapValues { value in
            switch value {
            case let value as MLFeatureValue: value
            case let value as MLMultiArray: MLFeatureValue(multiArray: value)
            case let value as String: MLFeatureValue(string: value)
            case let value as any BinaryInteger: MLFeatureValue(int64: Int64(clamping: value))
            case let value as any BinaryFloatingPoint: MLFeatureValue(double: Double(value))
            case let value as NSNumber: MLFeatureValue(double: value.doubleValue)
            default: throw MLModelError(.featureType, "A \(type(of: value)) cannot be a feature's value")
            }
        }
    }

    public var featureNames: Set<String> { Set(dictionary.keys) }
    public func featureValue(for featureName: String) -> MLFeatureValue? { dictionary[featureName] }
    public subscript(featureName: String) -> MLFeatureValue? { dictionary[featureName] }
}

public protocol MLBatchProvider: AnyObject {
    var count: Int { get }
    func features(at index: Int) -> any MLFeatureProvider
}

open class MLArrayBatchProvider: NSObject, MLBatchProvider {
    public let array: [any MLFeatureProvider]

    public init(array: [any MLFeatureProvider]) { self.array = array }

    public var count: Int { array.count }
    public func features(at index: Int) -> any MLFeatureProvider { array[index] }
}
