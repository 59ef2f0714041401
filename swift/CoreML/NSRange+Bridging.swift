import Foundation

// Apps read `sizeRangeForDimension` with `as? NSRange`. Without this, Linux's Foundation would silently give nil.
// swift-format-ignore: AvoidRetroactiveConformances
extension NSRange: @retroactive _ObjectiveCBridgeable {
    public func _bridgeToObjectiveC() -> NSValue { NSValue(range: self) }

    public static func _forceBridgeFromObjectiveC(_ source: NSValue, result: inout NSRange?) {
        result = source.rangeValue
    }

    public static func _conditionallyBridgeFromObjectiveC(_ source: NSValue, result: inout NSRange?) -> Bool {
        result = String(cString: source.objCType).hasPrefix("{_NSRange") ? source.rangeValue : nil
        return result != nil
    }

    public static func _unconditionallyBridgeFromObjectiveC(_ source: NSValue?) -> NSRange {
        source?.rangeValue ?? NSRange()
    }
}
