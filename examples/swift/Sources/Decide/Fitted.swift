import CoreML
import Foundation
import Support

/// An encoder with a linear head, which was fitted to fixed questions. Its metadata says which, and how to read a text.
struct Fitted {
    private let function: Function
    private let head: JSON
    private let encoder: JSON

    init(at url: URL) async throws {
        let package = ([url] + entries(of: url)).first { $0.pathExtension == "mlpackage" }
        guard let package else { throw Failure("\(url.path) holds no decision model") }
        function = try Function(await CompiledPackage(package))
        let metadata = function.model.modelDescription.metadata[.creatorDefinedKey] as? [String: String]
        guard let head = metadata?["pippin.head"], let encoder = metadata?["pippin.encoder"] else {
            throw Failure("\(url.path) holds no decision model")
        }
        self.head = try JSON(parsing: Data(head.utf8))
        self.encoder = try JSON(parsing: Data(encoder.utf8))
    }

    private func inputs(for state: JSON, coder: any TextCoder) throws -> [String: MLMultiArray] {
        func encode(_ text: String) throws -> [Int] {
            try coder.encode(encoder["lower_case"].isTrue ? text.lowercased() : text, addSpecialTokens: true)
        }
        let prompt =
            head["prompt"].string ?? encoder["default_prompt"].string.flatMap { encoder["prompts"][$0].string } ?? ""
        var ids = try encode(prompt + spell(state))
        let most = function.largestShape(of: "input_ids")[1]
        if ids.count > most {
            guard head["truncate"].isTrue else {
                throw Failure("the text has \(ids.count) tokens; the limit is \(most)")
            }
            let first = encoder["truncates_start"].isTrue ? 1 : most - 1  // The special token at each end stays.
            ids.removeSubrange(first..<first + ids.count - most)
        }
        var inputs = ["input_ids": MLMultiArray.integers(ids, shape: [1, ids.count])]
        if function.inputNames.contains("prompt_length") {
            inputs["prompt_length"] = .integers([prompt.isEmpty ? 0 : try encode(prompt).count - 1], shape: [1])
        }
        return inputs
    }

    func ask(_ request: JSON, coder: any TextCoder) throws -> JSON {
        let asked = request["questions"].members
        for (name, json) in asked {
            let (theirs, own) = (try Question(json), try? Question(head["questions"][name]))
            guard theirs.type == own?.type, Set(theirs.options.map(\.key)) == own.map({ Set($0.options.map(\.key)) })
            else {
                throw Failure("the model was not fitted to a question \(name) of that type, with those options")
            }
        }
        var logits = try function.call(inputs(for: request["state"], coder: coder))["logits"].row()[...]
        var answers: [(key: String, value: JSON)] = []
        for (name, json) in head["questions"].members {
            let question = try Question(json["type"].string == "noul" ? .object([("type", json["type"])]) : json)
            answers.append(
                (name, try question.answer(logits: question.options.map { _ in Double(logits.removeFirst()) })))
        }
        return .object(asked.isEmpty ? answers : asked.map { ($0.key, JSON.object(answers)[$0.key]) })
    }
}
