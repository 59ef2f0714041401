import Foundation
import Support

/// Text stays as it is, and anything else is spelled as JSON.
func spell(_ value: JSON) -> String { value.string ?? value.text(sortingKeys: true) }

struct Question {
    let type: String
    let instructions: String
    /// In the order of the prompt.
    let options: [(key: String, value: JSON)]

    init(_ json: JSON) throws {
        let criteria = json["criteria"]
        type = json["type"].string ?? ""
        instructions = json["instructions"].isNull ? "" : spell(json["instructions"])
        switch type {
        case "choice":
            options = criteria.members
        case "score":
            options = criteria.items.enumerated().map { (String($0.offset), $0.element) }
        case "noul" where criteria.members.allSatisfy({ $0.key == "false" || $0.key == "true" }):
            let given = criteria.members.filter { !$0.value.isNull }
            let usual = [("false", "No"), ("true", "Yes")].map {
                ($0, criteria[$0].isNull ? .string($1) : criteria[$0])
            }
            options = given.count == 2 ? given : usual
        default:
            options = []
        }
        if options.isEmpty {
            throw Failure("this is no choice, noul or score with criteria that suit it: \(spell(json))")
        }
    }

    func answer(logits: [Double]) throws -> JSON {
        guard let top = logits.max(), logits.allSatisfy(\.isFinite) else {
            throw Failure("the model gave a logit that is not finite")
        }
        let weights = logits.map { exp($0 - top) }
        let total = weights.reduce(0, +)
        let shares = weights.map { $0 / total }
        let probabilities = JSON.object(zip(options, shares).map { ($0.key, .literal("\($1)")) })
        if type == "noul" { return .object([("type", .string(type)), (type, probabilities["true"])]) }
        let level = shares.enumerated().reduce(0.0) { $0 + Double($1.offset) * $1.element }
        let value: JSON = type == "score" ? .literal("\(level)") : .string(options[logits.firstIndex(of: top)!].key)
        return .object([("type", .string(type)), (type, value), ("probabilities", probabilities)])
    }
}
