internal import CPippin
@_exported import Foundation  // As Apple's module does.

// swift-format-ignore: AlwaysUseLowerCamelCase
public let MLModelErrorDomain = "com.apple.CoreML"

public struct MLModelError: CustomNSError, LocalizedError, CustomStringConvertible {
    public enum Code: Int, Sendable {
        case generic = 0
        case featureType = 1
        case io = 3

        public static func ~= (code: Code, error: any Error) -> Bool { (error as? MLModelError)?.code == code }
    }

    public static var generic: Code { .generic }
    public static var featureType: Code { .featureType }
    public static var io: Code { .io }
    public static var errorDomain: String { MLModelErrorDomain }

    public let code: Code
    public let description: String
    public var errorCode: Int { code.rawValue }
    public var errorDescription: String? { description }
    public var errorUserInfo: [String: Any] { [NSLocalizedDescriptionKey: description] }

    init(_ code: Code, _ description: String) {
        self.code = code
        self.description = description
    }
}

/// Throws the message of a call to the library that fails.
func check(_ call: (UnsafeMutablePointer<pippin_error>) -> pippin_status) throws {
    var error = pippin_error()
    let status = call(&error)
    guard status != PIPPIN_OK else { return }
    let message = withUnsafePointer(to: error) { String(cString: pippin_error_text($0)) }
    throw MLModelError(status == PIPPIN_ERR_IO ? .io : .generic, message)
}
