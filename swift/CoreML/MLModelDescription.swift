import Foundation

/// What `pippin_model_inspect` reports.
struct Inspection: Decodable {
    struct Feature: Decodable {
        let name: String
        let dtype: String
        let shape: [Int]
        let lower: [Int]?
        let upper: [Int]?
        let choices: [[Int]]?
        let form: String?
        let optional: Bool?
    }

    struct Function: Decodable {
        let name: String
        let inputs: [Feature]
        let states: [Feature]
        let outputs: [Feature]
    }

    let defaultFunction: String
    let metadata: [String: String]
    let functions: [Function]

    enum CodingKeys: String, CodingKey {
        case defaultFunction = "default_function"
        case metadata, functions
    }
}

public struct MLModelMetadataKey: RawRepresentable, Hashable, Sendable {
    public let rawValue: String

    public init(rawValue: String) { self.rawValue = rawValue }

    public static let author = Self(rawValue: "MLModelAuthorKey")
    public static let description = Self(rawValue: "MLModelDescriptionKey")
    public static let license = Self(rawValue: "MLModelLicenseKey")
    public static let versionString = Self(rawValue: "MLModelVersionStringKey")
    public static let creatorDefinedKey = Self(rawValue: "MLModelCreatorDefinedKey")
}

open class MLModelDescription: NSObject {
    public let inputDescriptionsByName: [String: MLFeatureDescription]
    public let stateDescriptionsByName: [String: MLFeatureDescription]
    public let outputDescriptionsByName: [String: MLFeatureDescription]
    public let metadata: [MLModelMetadataKey: Any]

    init(_ inspection: Inspection, function name: String?) throws {
        let wanted = name ?? inspection.defaultFunction
        guard let function = inspection.functions.first(where: { $0.name == wanted }) else {
            throw MLModelError(.generic, "The model has no function \(wanted)")
        }
        func describe(_ features: [Inspection.Feature], as type: MLFeatureType) throws -> [String: MLFeatureDescription]
        {
            try features.reduce(into: [:]) { $0[$1.name] = try MLFeatureDescription($1, type: type) }
        }
        inputDescriptionsByName = try describe(function.inputs, as: .multiArray)
        stateDescriptionsByName = try describe(function.states, as: .state)
        outputDescriptionsByName = try describe(function.outputs, as: .multiArray)
        metadata = [.creatorDefinedKey: inspection.metadata]
    }
}

open class MLFeatureDescription: NSObject {
    public let name: String
    public let type: MLFeatureType
    public let isOptional: Bool
    public let multiArrayConstraint: MLMultiArrayConstraint?
    public let stateConstraint: MLStateConstraint?

    init(_ feature: Inspection.Feature, type: MLFeatureType) throws {
        let types: [String: MLMultiArrayDataType] = [
            "fp64": .double, "fp32": .float32, "fp16": .float16, "int32": .int32, "int8": .int8,
        ]
        guard feature.form == nil, let dataType = types[feature.dtype] else {
            let kind = feature.form ?? feature.dtype
            throw MLModelError(.featureType, "\(feature.name) is of the kind \(kind), and this module has only arrays")
        }
        name = feature.name
        self.type = type
        isOptional = feature.optional ?? false
        multiArrayConstraint = type == .state ? nil : MLMultiArrayConstraint(feature, dataType)
        stateConstraint = type == .state ? MLStateConstraint(feature.shape, dataType) : nil
    }
}

open class MLStateConstraint: NSObject {
    public let bufferShape: [Int]
    public let dataType: MLMultiArrayDataType

    init(_ shape: [Int], _ dataType: MLMultiArrayDataType) {
        bufferShape = shape
        self.dataType = dataType
    }
}

open class MLMultiArrayConstraint: NSObject {
    public let shape: [NSNumber]
    public let dataType: MLMultiArrayDataType
    public let shapeConstraint: MLMultiArrayShapeConstraint

    init(_ feature: Inspection.Feature, _ dataType: MLMultiArrayDataType) {
        let sizes = feature.shape.contains(-1) ? [] : feature.shape  // As an output of flexible shape is described.
        shape = sizes.map(NSNumber.init(value:))
        self.dataType = dataType
        shapeConstraint = MLMultiArrayShapeConstraint(feature, sizes)
    }
}

public enum MLMultiArrayShapeConstraintType: Int, Sendable {
    case unspecified = 1
    case enumerated, range
}

open class MLMultiArrayShapeConstraint: NSObject {
    public let type: MLMultiArrayShapeConstraintType
    /// Each is the NSRange of the sizes that an axis may have.
    public let sizeRangeForDimension: [NSValue]
    public let enumeratedShapes: [[NSNumber]]

    init(_ feature: Inspection.Feature, _ sizes: [Int]) {
        type = sizes.isEmpty ? .unspecified : feature.choices == nil && feature.upper != nil ? .range : .enumerated
        sizeRangeForDimension = zip(feature.lower ?? sizes, feature.upper ?? sizes).map { lower, upper in
            NSValue(range: NSRange(location: lower, length: upper < 0 ? .max - lower : upper - lower + 1))
        }
        enumeratedShapes = type == .enumerated ? (feature.choices ?? [sizes]).map { $0.map(NSNumber.init(value:)) } : []
    }
}
